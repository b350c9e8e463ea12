# The stream of the paper's Tables 1 and 16: reset for each corruption, batch 128.
# Generated from ../_routine.yaml.
_BASE_: shot_im.yaml
SETTING: reset_each_shift
TEST:
  BATCH_SIZE: 128
