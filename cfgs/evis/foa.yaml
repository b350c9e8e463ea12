# Name a ViT in MODEL.ARCH.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: foa
SOURCE:
  NUM_SAMPLES: 2000
