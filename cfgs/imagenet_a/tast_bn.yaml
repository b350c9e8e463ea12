# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/tast_bn.yaml
CORRUPTION:
  DATASET: imagenet_a
