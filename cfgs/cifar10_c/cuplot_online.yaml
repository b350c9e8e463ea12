# The stream of the paper's Table 1: reset for each corruption, batch 128, no teacher.
_BASE_: _base.yaml
SETTING: reset_each_shift
CHANNELS_LAST: true
MODEL:
  ADAPTATION: cuplot
TEST:
  BATCH_SIZE: 128
CURRICULUM:
  PARAMETERS: norm # which ranks as all parameters do, for less
CUPLOT:
  TEACHER: false
