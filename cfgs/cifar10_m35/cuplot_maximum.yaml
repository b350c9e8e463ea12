# CUPLOT-M: CUPLOT-AT, with the rest ordered by their prediction's maximum.
_BASE_: cuplot_at.yaml
CURRICULUM:
  CRITERION: confidence
