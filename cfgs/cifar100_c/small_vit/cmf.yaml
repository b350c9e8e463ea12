# For the small ViT: ROID's settings, the better of 2 trials on the held-out corruptions, with
# 43.55% error.
_BASE_: roid.yaml
MODEL:
  ADAPTATION: cmf
TUNING:
  SELECTION: held_out
  TRIALS: 2
