# Written by `cuplot tune`: trial 7 of 8 + filter + early convs, with 20.72% error.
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
  ADAPTATION: spa
  ARCH: resnet20
OPTIM:
  BETA: 0.0
  LR: 0.0072
  METHOD: Adam
SETTING: continual
SPA:
  MASK_RATIO: 0.1
  NOISE_RATIO: 0.05
  PATCH: 2
  PREDICTOR_SCALE: 10.0
TEST:
  ASSUME_PHOTOS: true
  BATCH_SIZE: 200
  FLIP_AVERAGE: true
  PREDICT: after
  RESTORE: true
TUNING:
  DIGEST: 07b8daf9c404
  DOMAINS:
  - gaussian_blur
  - saturate
  - spatter
  - speckle_noise
  SELECTION: held_out
  TRIALS: 8
