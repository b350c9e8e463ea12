# The paper's Table 7: each corruption's severities 3 and 5 shuffled together, with a reset before
# it. `cuplot train` makes the model.
SETTING: reset_each_shift
CHANNELS_LAST: true
MODEL:
  ARCH: cifar_resnet50
  CKPT_PATH: "{CKPT_DIR}/cifar10/{MODEL.ARCH}.safetensors"
CORRUPTION:
  DATASET: cifar10_m35
TRAIN:
  RECIPE: contrastive
