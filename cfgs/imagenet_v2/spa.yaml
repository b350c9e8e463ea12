# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/spa.yaml
CORRUPTION:
  DATASET: imagenet_v2
