# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/_base.yaml
CORRUPTION:
  DATASET: imagenet_a
MODEL:
  ADAPTATION: cuplot
CHANNELS_LAST: true
CUPLOT:
  TEACHER: false
