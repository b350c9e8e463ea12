_BASE_: _base.yaml
MODEL:
  ADAPTATION: cuplot
CUPLOT:
  TEACHER: false
