# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/cotta.yaml
CORRUPTION:
  DATASET: imagenet_k
