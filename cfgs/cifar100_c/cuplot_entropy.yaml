# Ordered by the prediction's entropy.
# Generated from ../_routine.yaml.
_BASE_: cuplot_online.yaml
CURRICULUM:
  CRITERION: entropy
  PARAMETERS: adapted
