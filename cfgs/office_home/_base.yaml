# The paper's protocol: one shuffled pass over a target domain. `cuplot train` makes the model,
# from the other domains.
SETTING: reset_each_shift
CHANNELS_LAST: true
MODEL:
  ARCH: resnet18
  CKPT_PATH: "{CKPT_DIR}/office_home/{MODEL.ARCH}-{CORRUPTION.TYPE}.safetensors"
CORRUPTION:
  DATASET: office_home
  TYPE: [Art] # or Clipart, Product or RealWorld
TRAIN:
  RECIPE: erm
  PRETRAINED: true
