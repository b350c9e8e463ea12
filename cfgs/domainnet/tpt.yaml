# Each image is adapted to alone, whatever the batch size. As released, sets other than ImageNet's
# get AugMix.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: tpt
  USE_CLIP: true
  ARCH: ViT-B-16
  WEIGHTS: openai
  CKPT_PATH: ''
TPT:
  AUGMIX: true
