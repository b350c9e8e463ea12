# The months from 2012 on, in order and never reset. `cuplot train` makes the model, as EVIS's
# authors do.
CHANNELS_LAST: true
MODEL:
  ARCH: resnet18
  CKPT_PATH: "{CKPT_DIR}/evis/{MODEL.ARCH}.safetensors"
CORRUPTION:
  DATASET: evis
TRAIN:
  LR: 2e-4
  BATCH_SIZE: 64
  STEPS: 18000 # 300 epochs
  AUGMENTATION: crop
