# Continual CUPLOT with the mean teacher: the protocol of the paper's Table 6.
_BASE_: _base.yaml
CHANNELS_LAST: true
MODEL:
  ADAPTATION: cuplot
CUPLOT:
  TEACHER: true
