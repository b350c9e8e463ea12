# Continual CUPLOT with the mean teacher.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: cuplot
CUPLOT:
  TEACHER: true
