# Written by `cuplot tune`: trial 1 of 8, with 74.14% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
LAYERS:
  EARLY_LR: 0.0
  FILTER_LR: 0.0
MODEL:
  ADAPTATION: tast
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
OPTIM:
  BETA: 0.9
  LR: 0.001
SETTING: continual
TAST:
  BANK_SIZE: 20
  NEIGHBOURS: 4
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
