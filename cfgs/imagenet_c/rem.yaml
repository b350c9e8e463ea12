# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: rem
  ARCH: vit_base_patch16_224
TEST:
  BATCH_SIZE: 50
