# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: dplot
