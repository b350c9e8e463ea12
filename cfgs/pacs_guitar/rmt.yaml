# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: rmt
OPTIM:
  LR: 1e-4
