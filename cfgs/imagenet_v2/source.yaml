# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/source.yaml
CORRUPTION:
  DATASET: imagenet_v2
