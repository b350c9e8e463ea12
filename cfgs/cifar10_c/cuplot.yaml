# CUPLOT with the mean teacher and the recipe for corruptions, which was chosen on two small models'
# held-out corruptions. It uses no source data, and takes the model to be trained on photographs.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: cuplot
CHANNELS_LAST: true
TEST:
  RESTORE: true
  ASSUME_PHOTOS: true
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
