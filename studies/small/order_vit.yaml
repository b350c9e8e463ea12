# What the order and the hook are worth on the small ViT. Each row has the better of two rates on
# the held-out corruptions; a cumulative hook shares its method's.
base: cifar100_c/small_vit/{method}.yaml
needs:
  models: cifar100_c/small_vit.yaml
  corruptions: cifar100
set:
  MIXED_PRECISION: true
  TEST.PREDICT: before
  CORRUPTION.TYPE: [gaussian_noise, defocus_blur, fog, jpeg_compression]
  CORRUPTION.NUM_EX: 1280
grid:
  - method: cuplot
  - {method: cuplot, CURRICULUM: {CRITERION: random, SPLIT_RATE: true}}
  - {method: cuplot, CURRICULUM.STAGES: 1, OPTIM.LR: 6e-3}
  - {method: cuplot, CURRICULUM.STAGES: 1, OPTIM.STEPS: 2}
  - {method: shot_im, OPTIM.LR: 6.4e-5}
  - method: shot_im
    MODEL.ADAPTATION: shot_im_curriculum
    OPTIM.LR: 6.4e-5
    CURRICULUM: &cumulative {PARAMETERS: head, SPLIT_RATE: true}
  - method: shot_im
    MODEL.ADAPTATION: shot_im_curriculum
    CURRICULUM: {PARAMETERS: head, OWN_ROWS: true, CUMULATIVE: false, SPLIT_RATE: true}
  - {method: deyo, OPTIM.LR: 2e-3}
  - {method: deyo, MODEL.ADAPTATION: deyo_curriculum, OPTIM.LR: 2e-3, CURRICULUM: *cumulative}
  - method: deyo
    MODEL.ADAPTATION: deyo_curriculum
    CURRICULUM: {PARAMETERS: head, OWN_ROWS: true, CUMULATIVE: false}
