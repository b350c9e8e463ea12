# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/shot_im.yaml
CORRUPTION:
  DATASET: imagenet_a
