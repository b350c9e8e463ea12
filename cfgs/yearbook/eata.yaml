_BASE_: _base.yaml
MODEL:
  ADAPTATION: eata
EATA:
  FISHER_ALPHA: 1
  D_MARGIN: 0.8 # two classes' predictions are never far apart
SOURCE:
  NUM_SAMPLES: 2000
