# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/tast.yaml
CORRUPTION:
  DATASET: imagenet_r
