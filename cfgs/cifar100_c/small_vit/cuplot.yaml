# For the small ViT, from trials on the held-out corruptions: the main recipe with a higher rate, a
# scale-free loss, and one step of the filter a batch. The score is over the head, which is cheaper,
# and it predicts before its update, as its baselines do.
_BASE_: ../cuplot.yaml
MODEL:
  ARCH: small_vit
  CKPT_PATH: small_vit.safetensors
OPTIM:
  LR: 3e-3
LAYERS:
  FILTER_EVERY_STAGE: false
CUPLOT:
  LR_SCALE: 0.005
  SCALE_FREE: true
TEST:
  BATCH_SIZE: 64
  PREDICT: before
CURRICULUM:
  PARAMETERS: head
TUNING:
  SELECTION: held_out
  DOMAINS: [gaussian_blur, saturate, spatter, speckle_noise]
  TRIALS: 38
