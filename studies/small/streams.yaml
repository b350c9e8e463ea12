# Streams that are harder than the benchmark's, at the continual settings.
base: cifar100_c/small/{method}.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MODEL.ARCH: small_resnet
  MODEL.CKPT_PATH: small_resnet.safetensors
  MIXED_PRECISION: false
  CORRUPTION.TYPE: [gaussian_noise, defocus_blur, fog, jpeg_compression]
  CORRUPTION.NUM_EX: 2000
grid:
  - method: &methods [norm_test, roid, ../roid_recipe, cuplot_basic, cuplot]
    CORRUPTION.CLASSES: 20
  - method: *methods
    CORRUPTION.JUNK: 0.3
  - method: *methods
    SETTING: mixed_domains
    CORRUPTION.NUM_EX: 8000
  - method: *methods
    SETTING: gradual
    CORRUPTION.NUM_EX: 400
