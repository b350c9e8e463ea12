# A reconstruction: PROGRAM has no public code.
_BASE_: _base.yaml
CHANNELS_LAST: true
MODEL:
  ADAPTATION: program
OPTIM:
  LR: 1e-4
