# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/eata.yaml
CORRUPTION:
  DATASET: imagenet_a
