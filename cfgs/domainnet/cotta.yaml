_BASE_: _base.yaml
MODEL:
  ADAPTATION: cotta
OPTIM:
  LR: 1e-4
COTTA:
  RST: 0.001
  AP: 0.1
