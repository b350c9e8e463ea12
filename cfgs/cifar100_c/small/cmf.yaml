# Written by `cuplot tune`: trial 7 of 8, with 46.99% error.
CHANNELS_LAST: true
CMF:
  GAMMA: 0.99
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
LAYERS:
  EARLY_LR: 0.001
  FILTER_LR: 0.5
MIXED_PRECISION: true
MODEL:
  ADAPTATION: cmf
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
OPTIM:
  BETA: 0.0
  LR: 0.00056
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
