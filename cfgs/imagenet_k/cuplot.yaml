# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/_base.yaml
CORRUPTION:
  DATASET: imagenet_k
MODEL:
  ADAPTATION: cuplot
CHANNELS_LAST: true
CUPLOT:
  TEACHER: false
