# With the add-ons of cuplot.yaml, which are restoration, the input filter, the early layers, less
# momentum, and predicting after the update. It takes no source data.
# Generated from ../_routine.yaml.
_BASE_: dplot.yaml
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
SOURCE:
  ENABLED: false
