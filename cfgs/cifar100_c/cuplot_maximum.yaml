# Ordered by the prediction's maximum.
_BASE_: cuplot_online.yaml
CURRICULUM:
  CRITERION: confidence
