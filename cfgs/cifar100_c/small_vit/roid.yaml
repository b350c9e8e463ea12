# Written by `cuplot tune`: trial 1 of 3, with 45.35% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
LAYERS:
  EARLY_LR: 0.0
  FILTER_LR: 0.15
  WIDE_FILTER: true
MODEL:
  ADAPTATION: roid
  ARCH: small_vit
  CKPT_PATH: small_vit.safetensors
OPTIM:
  BETA: 0.5
  LR: 0.003
ROID:
  MOMENTUM_SRC: 0.99
SETTING: continual
TEST:
  BATCH_SIZE: 64
TUNING:
  DIGEST: 9363011ed3db
  DOMAINS:
  - gaussian_blur
  - saturate
  - spatter
  - speckle_noise
  SELECTION: held_out
  TRIALS: 3
