# CUPLOT for tiny or class-sorted batches, where a batch's own statistics do harm.
_BASE_: cuplot.yaml
ROBUST:
  ENABLED: true
