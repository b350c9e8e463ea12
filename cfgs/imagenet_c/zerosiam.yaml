# The published learning rates for a ResNet-50 with GroupNorm. For ViT-B, both are 5e-3.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: zerosiam
OPTIM:
  METHOD: SGD
  LR: 0.0025
  NESTEROV: false
ZEROSIAM:
  PREDICTOR_SCALE: 10
