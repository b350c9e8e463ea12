# CUPLOT-AT: the curriculum is told the severity of a share of the samples.
_BASE_: cuplot.yaml
CURRICULUM:
  KNOWN_SHARE: 0.2
