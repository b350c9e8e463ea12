# One PACS target: the paper's baselines as shipped, and what carries over from the small model.
base: pacs/{method}.yaml
needs:
  models: pacs/small_resnet18.yaml
set:
  CORRUPTION.TYPE: art_painting
  MODEL.ARCH: timm/resnet18.a1_in1k
  CHANNELS_LAST: true
  TEST.PREDICT: after
grid:
  - method: [source, norm_test, tent, pl, shot_im, t3a, tast, tast_bn, tsd, program, deyo, cuplot]
  - method: cuplot
    ROBUST.ENABLED: true
  - method: shot_im
    LAYERS.FILTER_LR: 0.5
    LAYERS.EARLY_LR: 1e-3
    OPTIM.BETA: 0
  - method: cuplot # the whole of cifar100_c/small/cuplot_basic.yaml
    LAYERS.FILTER_LR: 0.5
    LAYERS.EARLY_LR: 1e-3
    OPTIM.BETA: 0
    CUPLOT: {TEACHER: true, BOTH_WAYS: true, VIEW: false, ENTROPY: 1}
    CURRICULUM.PARAMETERS: norm
