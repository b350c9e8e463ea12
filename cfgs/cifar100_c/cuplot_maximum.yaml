# Ordered by the prediction's maximum.
# Generated from ../_routine.yaml.
_BASE_: cuplot_online.yaml
CURRICULUM:
  CRITERION: confidence
  PARAMETERS: adapted
