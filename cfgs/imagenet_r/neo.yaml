# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/neo.yaml
CORRUPTION:
  DATASET: imagenet_r
