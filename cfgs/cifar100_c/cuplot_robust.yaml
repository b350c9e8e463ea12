# CUPLOT for tiny or class-sorted batches, where a batch's own statistics do harm.
_BASE_: _base.yaml
CHANNELS_LAST: true
MODEL:
  ADAPTATION: cuplot
ROBUST:
  ENABLED: true
