_BASE_: _base.yaml
MODEL:
  ADAPTATION: t3a
