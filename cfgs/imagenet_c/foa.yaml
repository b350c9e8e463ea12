# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: foa
  ARCH: vit_base_patch16_224
SOURCE:
  NUM_SAMPLES: 2000
