# Written by `cuplot tune`: trial 3 of 8 + filter + early convs, with 20.22% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar10_c
  SEVERITY:
  - 5
LAYERS:
  EARLY_LR: 0.0003
  FILTER_LR: 0.1
  WIDE_FILTER: true
MODEL:
  ADAPTATION: roid
  ARCH: resnet20
OPTIM:
  BETA: 0.0
  LR: 0.0072
ROID:
  MOMENTUM_SRC: 0.98
SETTING: continual
TEST:
  ASSUME_PHOTOS: true
  BATCH_SIZE: 200
  FLIP_AVERAGE: true
  PREDICT: after
  RESTORE: true
TUNING:
  DIGEST: 0b8bab65881c
  DOMAINS:
  - gaussian_blur
  - saturate
  - spatter
  - speckle_noise
  SELECTION: held_out
  TRIALS: 8
