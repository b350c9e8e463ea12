# Written by `cuplot tune`: trial 1 of 1, with 50.42% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
MIXED_PRECISION: true
MODEL:
  ADAPTATION: norm_test
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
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
  TRIALS: 1
