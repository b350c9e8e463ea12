_BASE_: _base.yaml
CHANNELS_LAST: true
MODEL:
  ADAPTATION: shot_im
OPTIM:
  LR: 1e-4 # the default of the released code, as all layers but the head learn
