# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: rdumb
OPTIM:
  METHOD: SGD
  LR: 0.00025
