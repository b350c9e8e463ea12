# EATA without source data.
# Generated from ../_routine.yaml.
_BASE_: eata.yaml
SOURCE:
  ENABLED: false
