# Continual CUPLOT with the mean teacher.
_BASE_: _base.yaml
CHANNELS_LAST: true
MODEL:
  ADAPTATION: cuplot
CUPLOT:
  TEACHER: true
