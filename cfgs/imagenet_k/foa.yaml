# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/foa.yaml
CORRUPTION:
  DATASET: imagenet_k
