# PACS's guitars against its other classes. `cuplot train` makes the model, from the other domains.
SETTING: reset_each_shift
CHANNELS_LAST: true
MODEL:
  ARCH: resnet18
  CKPT_PATH: "{CKPT_DIR}/pacs_guitar/{MODEL.ARCH}-{CORRUPTION.TYPE}.safetensors"
CORRUPTION:
  DATASET: pacs_guitar
  TYPE: [art_painting] # or cartoon, photo or sketch
TRAIN:
  RECIPE: erm
  PRETRAINED: true
