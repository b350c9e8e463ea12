# The paper's protocol: one shuffled pass over a target domain. `cuplot train` makes the model,
# from the other domains.
SETTING: reset_each_shift
CHANNELS_LAST: true
MODEL:
  ARCH: resnet18
  CKPT_PATH: "{CKPT_DIR}/pacs/{MODEL.ARCH}-{CORRUPTION.TYPE}.safetensors"
CORRUPTION:
  DATASET: pacs
  TYPE: [art_painting] # or cartoon, photo or sketch
TRAIN:
  RECIPE: erm
  PRETRAINED: true
