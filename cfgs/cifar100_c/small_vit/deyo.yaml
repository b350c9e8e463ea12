# Written by `cuplot tune`: trial 1 of 3, with 44.77% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
DEYO:
  MARGIN: 0.5
  PLPD: 0.2
LAYERS:
  EARLY_LR: 0.0
  FILTER_LR: 0.15
  WIDE_FILTER: true
MODEL:
  ADAPTATION: deyo
  ARCH: small_vit
  CKPT_PATH: small_vit.safetensors
OPTIM:
  BETA: 0.5
  LR: 0.001
SETTING: continual
TEST:
  BATCH_SIZE: 64
TUNING:
  DIGEST: 0f37f16ece32
  DOMAINS:
  - gaussian_blur
  - saturate
  - spatter
  - speckle_noise
  SELECTION: held_out
  TRIALS: 3
