# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: tsd
CHANNELS_LAST: true
OPTIM:
  LR: 1e-4
