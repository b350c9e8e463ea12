# EATA without source data.
_BASE_: eata.yaml
SOURCE:
  ENABLED: false
