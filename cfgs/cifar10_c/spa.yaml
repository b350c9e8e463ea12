# The published settings for a ResNet, with patches that are as fine as 16 pixels are in 224.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: spa
OPTIM:
  LR: 0.0025
SPA:
  MASK_RATIO: 0.1
  NOISE_RATIO: 0.1
  PREDICTOR_SCALE: 10
  PATCH: 2
