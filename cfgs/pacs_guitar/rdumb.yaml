# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: rdumb
EATA:
  D_MARGIN: 0.4
