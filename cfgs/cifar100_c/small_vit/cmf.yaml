# For the small ViT: ROID's settings, which give 45.62% error on the held-out corruptions.
_BASE_: roid.yaml
MODEL:
  ADAPTATION: cmf
TUNING:
  SELECTION: held_out
  TRIALS: 1
