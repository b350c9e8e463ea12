# CUPLOT-NM: the whole batch in one stage.
_BASE_: cuplot.yaml
CURRICULUM:
  STAGES: 1
