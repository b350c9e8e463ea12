# Each config here is one job of the suite: a model and its data. docs/suite.md describes them.
SETTING: continual
CHANNELS_LAST: true
TEST:
  BATCH_SIZE: 64
