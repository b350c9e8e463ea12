# What the filter and the first layers are worth, and what averaging over views adds.
base: cifar100_c/small/{method}.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MIXED_PRECISION: false
  CORRUPTION.TYPE: [gaussian_noise, defocus_blur, fog, jpeg_compression]
  CORRUPTION.NUM_EX: 2000
grid:
  - method: &both [cuplot_basic, roid]
    TEST.FLIP_AVERAGE: [false, true]
  - method: *both
    LAYERS.FILTER_LR: 0
  - method: *both
    LAYERS.FILTER_LR: 0
    LAYERS.EARLY_LR: 0
    OPTIM.BETA: 0.9
