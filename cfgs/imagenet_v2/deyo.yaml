# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/deyo.yaml
CORRUPTION:
  DATASET: imagenet_v2
