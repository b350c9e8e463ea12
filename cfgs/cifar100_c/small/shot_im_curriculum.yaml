# SHOT-IM's own tuned settings, with its learning rates shared among the stages.
_BASE_: shot_im.yaml
MODEL:
  ADAPTATION: shot_im_curriculum
CURRICULUM:
  PARAMETERS: norm
  SPLIT_RATE: true
TUNING:
  SELECTION: held_out
