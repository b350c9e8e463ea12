# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/rem.yaml
CORRUPTION:
  DATASET: imagenet_r
