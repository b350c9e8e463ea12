# Written by `cuplot tune`: trial 5 of 8 + filter + early convs, with 19.16% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar10_c
  SEVERITY:
  - 5
DPLOT:
  LR_SCALE: 0.1
LAYERS:
  EARLY_LR: 0.001
  FILTER_LR: 0.25
  WIDE_FILTER: true
MODEL:
  ADAPTATION: dplot
  ARCH: resnet20
OPTIM:
  BETA: 0.0
  LR: 0.0037
SETTING: continual
SOURCE:
  ENABLED: false
TEST:
  ASSUME_PHOTOS: true
  BATCH_SIZE: 200
  FLIP_AVERAGE: false
  PREDICT: after
  RESTORE: true
TUNING:
  DIGEST: 19d65a18b170
  DOMAINS:
  - gaussian_blur
  - saturate
  - spatter
  - speckle_noise
  SELECTION: held_out
  TRIALS: 8
