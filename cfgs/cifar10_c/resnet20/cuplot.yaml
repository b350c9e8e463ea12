# Written by `cuplot tune`: trial 3 of 8 + filter + early convs, with 19.50% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar10_c
  SEVERITY:
  - 5
CUPLOT:
  CLASS_PRIOR: true
  DIVERSITY: 1.0
  ENTROPY: 1.0
  HEAD_WEIGHT: 0.75
  LR_SCALE: 0.1
  PULL: 0.01
CURRICULUM:
  PARAMETERS: head
LAYERS:
  EARLY_LR: 0.003
  FILTER_EVERY_STAGE: true
  FILTER_LR: 0.1
  WIDE_FILTER: true
MODEL:
  ADAPTATION: cuplot
  ARCH: resnet20
OPTIM:
  BETA: 0.0
  LR: 0.00027
SETTING: continual
TEST:
  ASSUME_PHOTOS: true
  BATCH_SIZE: 200
  FLIP_AVERAGE: true
  PREDICT: after
  RESTORE: true
TUNING:
  DIGEST: 829cd5267861
  DOMAINS:
  - gaussian_blur
  - saturate
  - spatter
  - speckle_noise
  SELECTION: held_out
  TRIALS: 8
