# RMT with no warm-up, no replay and no source prototypes.
_BASE_: rmt.yaml
SOURCE:
  ENABLED: false
