# The learning rate is the released code's, as all layers but the head learn.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: shot_im
OPTIM:
  LR: 1e-4
