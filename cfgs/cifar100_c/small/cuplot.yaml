# The main recipe as it is, on the small ResNet. TRIALS counts the held-out runs that led to it,
# also mixed, with junk and with few classes.
_BASE_: ../cuplot.yaml
MODEL:
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
TEST:
  PREDICT: after
TUNING:
  SELECTION: held_out
  DOMAINS: [gaussian_blur, saturate, spatter, speckle_noise]
  TRIALS: 83
