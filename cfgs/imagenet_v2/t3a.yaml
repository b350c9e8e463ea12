# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/t3a.yaml
CORRUPTION:
  DATASET: imagenet_v2
