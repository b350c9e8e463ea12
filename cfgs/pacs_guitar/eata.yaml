# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: eata
EATA:
  FISHER_ALPHA: 1
  D_MARGIN: 0.4
SOURCE:
  NUM_SAMPLES: 2000
