# Generated from ../_routine.yaml.
_BASE_: deyo.yaml
MODEL:
  ADAPTATION: deyo_curriculum
CURRICULUM:
  SPLIT_RATE: true
