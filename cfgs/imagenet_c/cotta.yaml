_BASE_: _base.yaml
MODEL:
  ADAPTATION: cotta
OPTIM:
  METHOD: SGD
  LR: 0.01
COTTA:
  RST: 0.001
  AP: 0.1
