# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/cuplot.yaml
CORRUPTION:
  DATASET: imagenet_r
