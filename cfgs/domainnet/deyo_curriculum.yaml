# Generated from ../_routine.yaml.
_BASE_: deyo.yaml
MODEL:
  ADAPTATION: deyo_curriculum
