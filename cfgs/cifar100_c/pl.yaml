# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: pl
CHANNELS_LAST: true
OPTIM:
  LR: 1e-4
