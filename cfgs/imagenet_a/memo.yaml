# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/memo.yaml
CORRUPTION:
  DATASET: imagenet_a
