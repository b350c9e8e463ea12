# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: cotta
OPTIM:
  LR: 1e-4
