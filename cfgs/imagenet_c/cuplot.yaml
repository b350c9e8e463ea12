# With the optimiser that the host gives Tent and ROID here. The learning rate is not tuned for CUPLOT.
_BASE_: _base.yaml
CHANNELS_LAST: true
MODEL:
  ADAPTATION: cuplot
OPTIM:
  METHOD: SGD
  LR: 2.5e-4
CUPLOT:
  LR_SCALE: 1
