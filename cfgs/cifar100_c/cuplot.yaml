# Continual CUPLOT with the mean teacher: the protocol of the paper's Table 6. The recipe is that of
# small/cuplot.yaml, with a slower filter, and with the rates and the view that others have
# published for this model. It has not been run on this model.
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
