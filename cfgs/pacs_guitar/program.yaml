# A reconstruction: PROGRAM has no public code.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: program
OPTIM:
  LR: 1e-4
