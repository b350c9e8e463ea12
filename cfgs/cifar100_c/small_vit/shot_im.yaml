# For the small ViT: the best of 5 trials on the held-out corruptions, with 41.52% error.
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
  ADAPTATION: shot_im
  ARCH: small_vit
  CKPT_PATH: small_vit.safetensors
OPTIM:
  BETA: 0.0
  LR: 3.2e-05
SETTING: continual
TEST:
  BATCH_SIZE: 64
TUNING:
  DOMAINS:
  - gaussian_blur
  - saturate
  - spatter
  - speckle_noise
  SELECTION: held_out
  TRIALS: 5
