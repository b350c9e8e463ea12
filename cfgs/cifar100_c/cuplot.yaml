# Continual CUPLOT with the mean teacher: the protocol of the paper's Table 6. The recipe was chosen
# on the held-out corruptions, to suit both small models. It has not been run on this model.
_BASE_: _base.yaml
CHANNELS_LAST: true
MODEL:
  ADAPTATION: cuplot
OPTIM:
  LR: 1e-3
  BETA: 0.5
LAYERS:
  FILTER_LR: 0.15
  WIDE_FILTER: true
  FILTER_EVERY_STAGE: true
  EARLY_LR: 1e-3
CURRICULUM:
  PARAMETERS: norm
CUPLOT:
  LR_SCALE: 0.015
  TEACHER: true
  FRESH_NORMS: true
  BOTH_WAYS: true
  VIEW: false
  ENTROPY: 2
  DIVERSITY: 3
  WEIGH: true
  PULL: 0.03
