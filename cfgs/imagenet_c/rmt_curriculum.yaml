# RMT in CUPLOT's stages: the nearest working thing to the paper's Table 6 entry.
# Generated from ../_routine.yaml.
_BASE_: rmt.yaml
MODEL:
  ADAPTATION: rmt_curriculum
