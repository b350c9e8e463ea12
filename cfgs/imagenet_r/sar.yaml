# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/sar.yaml
CORRUPTION:
  DATASET: imagenet_r
