_BASE_: _base.yaml
MODEL:
  ADAPTATION: cuplot
CUPLOT:
  FLIP: false # a mirrored digit is no digit
