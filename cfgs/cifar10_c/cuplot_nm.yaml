# CUPLOT-NM: the whole batch in one stage.
_BASE_: cuplot_online.yaml
CURRICULUM:
  STAGES: 1
