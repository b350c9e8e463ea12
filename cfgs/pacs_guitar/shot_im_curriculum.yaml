# Generated from ../_routine.yaml.
_BASE_: shot_im.yaml
MODEL:
  ADAPTATION: shot_im_curriculum
CURRICULUM:
  SPLIT_RATE: true
