# The small ViT, on regenerated CIFAR-100-C. cifar100_c/small_vit.yaml trains it.
_BASE_: _corrupted.yaml
DATA_DIR: regenerated
MODEL:
  ARCH: small_vit
  CKPT_PATH: small_vit.safetensors
CORRUPTION:
  DATASET: cifar100_c
