# CUPLOT-G: CUPLOT-AT, with the rest ordered by their prediction's margin.
_BASE_: cuplot_at.yaml
CURRICULUM:
  CRITERION: margin
