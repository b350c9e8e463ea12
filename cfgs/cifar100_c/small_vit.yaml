# The small ViT, which `cuplot train` makes with this config. `cuplot run` tests it unadapted.
_BASE_: source.yaml
MODEL:
  ARCH: small_vit
  CKPT_PATH: small_vit.safetensors
SOURCE:
  VALIDATION: 0.1
TRAIN:
  RECIPE: small_vit
  PRETRAINED: true
