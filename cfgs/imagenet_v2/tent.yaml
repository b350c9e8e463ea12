# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/tent.yaml
CORRUPTION:
  DATASET: imagenet_v2
