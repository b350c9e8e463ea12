# The basic recipe: nothing in it assumes balanced classes, but it gains little on a transformer.
_BASE_: _base.yaml
CHANNELS_LAST: true
MODEL:
  ADAPTATION: cuplot
OPTIM:
  BETA: 0
LAYERS:
  FILTER_LR: 0.1
  EARLY_LR: 1e-3
CUPLOT:
  TEACHER: true
  BOTH_WAYS: true
  ENTROPY: 1
