# Written by `cuplot tune`: trial 3 of 8, with 49.15% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
LAYERS:
  EARLY_LR: 0.0003
  FILTER_LR: 0.1
MODEL:
  ADAPTATION: tsd
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
OPTIM:
  BETA: 0.0
  LR: 3.2e-05
SETTING: continual
TEST:
  BATCH_SIZE: 200
  PREDICT: after
TSD:
  BANK_SIZE: 5
TUNING:
  DOMAINS:
  - gaussian_blur
  - saturate
  - spatter
  - speckle_noise
  SELECTION: held_out
  TRIALS: 8
