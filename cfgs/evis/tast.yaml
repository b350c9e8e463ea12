_BASE_: _base.yaml
MODEL:
  ADAPTATION: tast
