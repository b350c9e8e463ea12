# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/dplot.yaml
CORRUPTION:
  DATASET: imagenet_v2
