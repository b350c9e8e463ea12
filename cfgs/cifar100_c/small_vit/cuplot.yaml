# For the small ViT: the main recipe, which about 35 trials on the held-out corruptions led to. The
# score is over the head, which is cheaper, and it predicts before its update, as its rivals do.
_BASE_: ../cuplot.yaml
MODEL:
  ARCH: small_vit
  CKPT_PATH: small_vit.safetensors
TEST:
  BATCH_SIZE: 64
  PREDICT: before
CURRICULUM:
  PARAMETERS: head
TUNING:
  SELECTION: held_out
  DOMAINS: [gaussian_blur, saturate, spatter, speckle_noise]
  TRIALS: 35
