# The small ResNet, on regenerated CIFAR-100-C. cifar100_c/small_resnet.yaml trains it.
_BASE_: _corrupted.yaml
DATA_DIR: regenerated
MODEL:
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
CORRUPTION:
  DATASET: cifar100_c
