# Each image is adapted to alone, whatever the batch size.
# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: tpt
  USE_CLIP: true
  ARCH: ViT-B-16
  WEIGHTS: openai
