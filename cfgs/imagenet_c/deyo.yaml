_BASE_: _base.yaml
MODEL:
  ADAPTATION: deyo
OPTIM:
  METHOD: SGD
  LR: 2.5e-4
