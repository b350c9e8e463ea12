# The paper's protocol: one shuffled pass over a target domain. `cuplot train` makes the model,
# from the other domains.
SETTING: reset_each_shift
CHANNELS_LAST: true
MODEL:
  ARCH: resnet18
  CKPT_PATH: "{CKPT_DIR}/domainnet/{MODEL.ARCH}-{CORRUPTION.TYPE}.safetensors"
CORRUPTION:
  DATASET: domainnet
  TYPE: [clipart] # or infograph, painting, quickdraw, real or sketch
TRAIN:
  RECIPE: erm
  PRETRAINED: true
  STEPS: 15000
