# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/rdumb.yaml
CORRUPTION:
  DATASET: imagenet_k
