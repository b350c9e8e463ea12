# Written by `cuplot tune`: trial 2 of 8, with 46.83% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
CUPLOT:
  BOTH_WAYS: true
  ENTROPY: 1.0
  HEAD_WEIGHT: 0.75
  LR_SCALE: 0.1
  TEACHER: true
  VIEW: false
CURRICULUM:
  PARAMETERS: norm
LAYERS:
  EARLY_LR: 0.001
  FILTER_LR: 0.5
MIXED_PRECISION: true
MODEL:
  ADAPTATION: cuplot
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
OPTIM:
  BETA: 0.0
  LR: 0.001
SETTING: continual
TEST:
  BATCH_SIZE: 200
  PREDICT: after
TUNING:
  DOMAINS:
  - gaussian_blur
  - saturate
  - spatter
  - speckle_noise
  SELECTION: held_out
  TRIALS: 8
