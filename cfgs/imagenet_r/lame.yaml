# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/lame.yaml
CORRUPTION:
  DATASET: imagenet_r
