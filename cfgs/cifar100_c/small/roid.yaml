# Written by `cuplot tune`: trial 2 of 8, with 46.90% error.
# 6 more trials with LAYERS.WIDE_FILTER did no better.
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
  ADAPTATION: roid
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
OPTIM:
  BETA: 0.0
  LR: 0.001
ROID:
  MOMENTUM_SRC: 0.99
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
  TRIALS: 14
