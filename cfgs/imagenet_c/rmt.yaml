_BASE_: _base.yaml
MODEL:
  ADAPTATION: rmt
OPTIM:
  METHOD: SGD
  LR: 0.01
