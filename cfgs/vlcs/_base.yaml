# The paper's protocol: one shuffled pass over a target domain. `cuplot train` makes the model,
# from the other domains.
SETTING: reset_each_shift
CHANNELS_LAST: true
MODEL:
  ARCH: resnet18
  CKPT_PATH: "{CKPT_DIR}/vlcs/{MODEL.ARCH}-{CORRUPTION.TYPE}.safetensors"
CORRUPTION:
  DATASET: vlcs
  TYPE: [Caltech101] # or LabelMe, SUN09 or VOC2007
TRAIN:
  RECIPE: erm
  PRETRAINED: true
