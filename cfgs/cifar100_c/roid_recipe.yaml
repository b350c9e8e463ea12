# With the input filter, the early layers' rate and the lack of momentum that cuplot.yaml has, and
# predicting after the update as it does.
_BASE_: roid.yaml
CHANNELS_LAST: true
OPTIM:
  BETA: 0
LAYERS:
  FILTER_LR: 0.1
  EARLY_LR: 1e-3
TEST:
  PREDICT: after
