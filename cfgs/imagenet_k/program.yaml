# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/program.yaml
CORRUPTION:
  DATASET: imagenet_k
