# The released weight for ImageNet-R.
# Generated from ../_routine.yaml.
_BASE_: ../imagenet_c/foa.yaml
CORRUPTION:
  DATASET: imagenet_r
MODEL:
  ADAPTATION: foa
FOA:
  FITNESS_LAMBDA: 0.2
