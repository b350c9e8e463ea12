# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/tpt.yaml
CORRUPTION:
  DATASET: imagenet_v2
