_BASE_: _online.yaml
MODEL:
  ADAPTATION: shot_im
OPTIM:
  LR: 1e-4
