# Written by `cuplot tune`: trial 7 of 8, with 48.15% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
LAYERS:
  EARLY_LR: 0.001
  FILTER_LR: 0.5
MIXED_PRECISION: true
MODEL:
  ADAPTATION: rmt
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
M_TEACHER:
  MOMENTUM: 0.999
OPTIM:
  BETA: 0.0
  LR: 0.00056
RMT:
  ADD_TEACHER: false
  LAMBDA_CONT: 1.0
SETTING: continual
SOURCE:
  ENABLED: false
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
