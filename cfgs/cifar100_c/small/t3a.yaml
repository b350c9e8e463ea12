# Written by `cuplot tune`: trial 4 of 5, with 71.47% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
MODEL:
  ADAPTATION: t3a
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
SETTING: continual
T3A:
  BANK_SIZE: 20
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
  TRIALS: 5
