_BASE_: _online.yaml
MODEL:
  ADAPTATION: cuplot
CUPLOT:
  TEACHER: false
