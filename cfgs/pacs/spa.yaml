# The published settings for a ResNet. For ViT-B, they are the keys' defaults.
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
