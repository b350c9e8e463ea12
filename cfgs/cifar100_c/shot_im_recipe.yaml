# With the input filter, the early layers and the momentum that cuplot.yaml has, and predicting
# after the update as it does.
_BASE_: shot_im.yaml
OPTIM:
  BETA: 0.5
LAYERS:
  FILTER_LR: 0.15
  WIDE_FILTER: true
  EARLY_LR: 1e-3
TEST:
  PREDICT: after
