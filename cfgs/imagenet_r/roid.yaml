# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/roid.yaml
CORRUPTION:
  DATASET: imagenet_r
