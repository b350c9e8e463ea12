# The main config as it is, on this model. TRIALS counts the runs on both small models' held-out
# corruptions that led to its recipe, and to the one that it grew from.
_BASE_: ../cuplot.yaml
MODEL:
  ARCH: small_vit
  CKPT_PATH: small_vit.safetensors
TUNING:
  SELECTION: held_out
  DOMAINS: [gaussian_blur, saturate, spatter, speckle_noise]
  TRIALS: 200
