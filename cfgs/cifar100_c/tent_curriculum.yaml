# Generated from ../_routine.yaml.
_BASE_: tent.yaml
MODEL:
  ADAPTATION: tent_curriculum
CURRICULUM:
  SPLIT_RATE: true
