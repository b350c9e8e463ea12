# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/norm_test.yaml
CORRUPTION:
  DATASET: imagenet_r
