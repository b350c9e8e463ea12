# Ordered by the prediction's margin.
_BASE_: cuplot_online.yaml
CURRICULUM:
  CRITERION: margin
