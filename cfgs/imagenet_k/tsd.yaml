# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/tsd.yaml
CORRUPTION:
  DATASET: imagenet_k
