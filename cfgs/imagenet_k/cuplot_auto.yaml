# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/cuplot_auto.yaml
CORRUPTION:
  DATASET: imagenet_k
