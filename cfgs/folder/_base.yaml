# Your own labelled images: set DATA_DIR, MODEL.ARCH and MODEL.CKPT_PATH. Each domain starts afresh.
SETTING: reset_each_shift
CHANNELS_LAST: true
MODEL:
  ARCH: resnet50
CORRUPTION:
  DATASET: folder
TEST:
  BATCH_SIZE: 64
TRAIN:
  RECIPE: erm
  PRETRAINED: true
