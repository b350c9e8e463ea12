# CUPLOT-NM: the whole batch in one stage.
# Generated from ../_routine.yaml.
_BASE_: cuplot.yaml
CURRICULUM:
  STAGES: 1
  PARAMETERS: adapted
