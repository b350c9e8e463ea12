# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/rotta.yaml
CORRUPTION:
  DATASET: imagenet_r
