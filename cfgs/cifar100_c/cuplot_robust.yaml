# CUPLOT for tiny or class-sorted batches, where a batch's own statistics do harm.
# Generated from ../_routine.yaml.
_BASE_: cuplot.yaml
ROBUST:
  ENABLED: true
