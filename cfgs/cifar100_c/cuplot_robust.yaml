# CUPLOT for tiny or class-sorted batches, where a batch's own statistics do harm.
# Generated from ../_routine.yaml.
_BASE_: cuplot_basic.yaml
ROBUST:
  ENABLED: true
