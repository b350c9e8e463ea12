_BASE_: tent.yaml
MODEL:
  ADAPTATION: tent_curriculum
