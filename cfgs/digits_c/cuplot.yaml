# The recipe for corruptions. Digits are no photographs, and a mirrored digit is no digit.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: cuplot
CHANNELS_LAST: true
TEST:
  RESTORE: false
  ASSUME_PHOTOS: false
  PREDICT: after
OPTIM:
  BETA: 0.5
LAYERS:
  FILTER_LR: 0.15
  WIDE_FILTER: true
  EARLY_LR: 1e-3
  FILTER_EVERY_STAGE: true
CURRICULUM:
  PARAMETERS: head
CUPLOT:
  ENTROPY: 1
  DIVERSITY: 1
  CLASS_PRIOR: true
  PULL: 0.01
  FLIP: false
