# The released settings for a ResNet-50. Each image is adapted to alone, whatever the batch size.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: memo
TEST:
  N_AUGMENTATIONS: 64
OPTIM:
  MOMENTUM: 0
BN:
  ALPHA: 0.0588
