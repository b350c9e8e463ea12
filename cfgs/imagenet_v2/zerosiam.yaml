# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/zerosiam.yaml
CORRUPTION:
  DATASET: imagenet_v2
