_BASE_: shot_im.yaml
MODEL:
  ADAPTATION: shot_im_curriculum
