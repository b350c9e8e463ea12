# Written by `cuplot tune`: trial 2 of 4, with 46.00% error.
# 3 more trials with LAYERS.WIDE_FILTER did no better.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
DPLOT:
  LR_SCALE: 0.1
LAYERS:
  EARLY_LR: 0.001
  FILTER_LR: 0.5
MIXED_PRECISION: true
MODEL:
  ADAPTATION: dplot
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
OPTIM:
  BETA: 0.0
  LR: 0.001
SETTING: continual
SOURCE:
  ENABLED: false
TEST:
  BATCH_SIZE: 200
  PREDICT: after
TUNING:
  DIGEST: 9d956bc35617
  DOMAINS:
  - gaussian_blur
  - saturate
  - spatter
  - speckle_noise
  SELECTION: held_out
  TRIALS: 7
