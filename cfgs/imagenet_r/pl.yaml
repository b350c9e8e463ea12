# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/pl.yaml
CORRUPTION:
  DATASET: imagenet_r
