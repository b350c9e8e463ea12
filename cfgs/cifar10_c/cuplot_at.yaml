# CUPLOT-AT: all five severities are mixed, and the curriculum is told those of a share of the
# samples.
# Generated from ../_routine.yaml.
_BASE_: cuplot_online.yaml
CORRUPTION:
  SEVERITY:
  - 1
  - 2
  - 3
  - 4
  - 5
  MIX_SEVERITIES: true
CURRICULUM:
  KNOWN_SHARE: 0.2
