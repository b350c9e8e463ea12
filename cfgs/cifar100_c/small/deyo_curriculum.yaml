# DeYO's own tuned settings, with its learning rates shared among the stages.
_BASE_: deyo.yaml
MODEL:
  ADAPTATION: deyo_curriculum
CURRICULUM:
  PARAMETERS: norm
  SPLIT_RATE: true
TUNING:
  SELECTION: held_out
