# For the small ViT: the best of 3 trials on the held-out corruptions, with 44.61% error.
_BASE_: ../tent.yaml
CHANNELS_LAST: true
MODEL:
  ARCH: small_vit
  CKPT_PATH: small_vit.safetensors
TEST:
  BATCH_SIZE: 64
COME:
  ENABLED: true
OPTIM:
  BETA: 0.5
LAYERS:
  FILTER_LR: 0.15
  WIDE_FILTER: true
TUNING:
  SELECTION: held_out
  DOMAINS: [gaussian_blur, saturate, spatter, speckle_noise]
  TRIALS: 3
