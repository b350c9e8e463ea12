# For the small ResNet: 20 more trials on the held-out corruptions, also mixed and with junk.
_BASE_: cuplot_basic.yaml
CUPLOT:
  DIVERSITY: 2
  FRESH_NORMS: true
  PULL: 0.01
  WEIGH: true
LAYERS:
  FILTER_LR: 0.3
  WIDE_FILTER: true
TUNING:
  SELECTION: held_out
  TRIALS: 28
