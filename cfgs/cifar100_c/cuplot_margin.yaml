# Ordered by the prediction's margin.
# Generated from ../_routine.yaml.
_BASE_: cuplot_online.yaml
CURRICULUM:
  CRITERION: margin
  PARAMETERS: adapted
