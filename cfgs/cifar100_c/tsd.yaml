_BASE_: _base.yaml
CHANNELS_LAST: true
MODEL:
  ADAPTATION: tsd
OPTIM:
  LR: 1e-4
