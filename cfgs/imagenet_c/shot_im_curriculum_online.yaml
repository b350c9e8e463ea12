_BASE_: shot_im_online.yaml
MODEL:
  ADAPTATION: shot_im_curriculum
