# CUPLOT-E: CUPLOT-AT, with the rest ordered by their prediction's entropy.
_BASE_: cuplot_at.yaml
CURRICULUM:
  CRITERION: entropy
