# Ordered by the prediction's entropy.
_BASE_: cuplot_online.yaml
CURRICULUM:
  CRITERION: entropy
