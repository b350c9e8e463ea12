# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/rmt.yaml
CORRUPTION:
  DATASET: imagenet_a
