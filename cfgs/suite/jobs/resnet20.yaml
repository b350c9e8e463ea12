# The public ResNet-20, on regenerated CIFAR-10-C.
_BASE_: _corrupted.yaml
DATA_DIR: regenerated
MODEL:
  ARCH: resnet20
CORRUPTION:
  DATASET: cifar10_c
