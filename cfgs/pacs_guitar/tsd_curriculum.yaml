# TSD in disjoint stages: the nearest working thing to the CUPLOT of the paper's online tables.
# Generated from ../_routine.yaml.
_BASE_: tsd.yaml
MODEL:
  ADAPTATION: tsd_curriculum
CURRICULUM:
  CUMULATIVE: false
