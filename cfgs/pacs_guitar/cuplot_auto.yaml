# Generated from ../_routine.yaml.
_BASE_: _base.yaml
MODEL:
  ADAPTATION: cuplot_auto
TEST:
  BATCH_SIZE: 64
CHANNELS_LAST: true
