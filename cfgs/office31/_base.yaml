# One shuffled pass over a target domain. `cuplot train` makes the model, from the other domains.
SETTING: reset_each_shift
CHANNELS_LAST: true
MODEL:
  ARCH: resnet18
  CKPT_PATH: "{CKPT_DIR}/office31/{MODEL.ARCH}-{CORRUPTION.TYPE}.safetensors"
CORRUPTION:
  DATASET: office31
  TYPE: [webcam] # or amazon or dslr
TRAIN:
  RECIPE: erm
  PRETRAINED: true
