# The variant for continual streams.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: neo
NEO:
  RATE: 0.1
