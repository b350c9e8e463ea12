# RMT with no warm-up, no replay and no source prototypes.
# Generated from ../_routine.yaml.
_BASE_: rmt.yaml
SOURCE:
  ENABLED: false
