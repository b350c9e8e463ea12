# The small ResNet, which `cuplot train` makes with this config. `cuplot run` tests it unadapted.
_BASE_: source.yaml
MODEL:
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
SOURCE:
  VALIDATION: 0.1
TRAIN:
  RECIPE: small_resnet
