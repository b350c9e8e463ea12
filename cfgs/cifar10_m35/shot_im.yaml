_BASE_: _base.yaml
MODEL:
  ADAPTATION: shot_im
OPTIM:
  LR: 1e-4
