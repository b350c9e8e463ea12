# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/cmf.yaml
CORRUPTION:
  DATASET: imagenet_v2
