# The released settings for CIFAR-10, with the BatchNorm prior of those for ImageNet. Each image is
# adapted to alone, whatever the batch size.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: memo
OPTIM:
  LR: 5e-3
  MOMENTUM: 0
BN:
  ALPHA: 0.0588
