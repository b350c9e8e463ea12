_BASE_: _base.yaml
MODEL:
  ADAPTATION: norm_test
