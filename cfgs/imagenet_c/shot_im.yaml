_BASE_: _base.yaml
CHANNELS_LAST: true
MODEL:
  ADAPTATION: shot_im
OPTIM:
  LR: 1e-4
