_BASE_: deyo.yaml
MODEL:
  ADAPTATION: deyo_curriculum
