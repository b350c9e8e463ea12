_BASE_: _base.yaml
MODEL:
  ADAPTATION: cotta
COTTA:
  AP: 0.72
