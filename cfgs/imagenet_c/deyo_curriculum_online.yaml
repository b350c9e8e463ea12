_BASE_: deyo_online.yaml
MODEL:
  ADAPTATION: deyo_curriculum
