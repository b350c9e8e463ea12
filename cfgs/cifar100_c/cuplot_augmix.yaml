# With an AugMix ResNeXt-29 of your own, which `cuplot train` makes with this config.
_BASE_: cuplot.yaml
MODEL:
  CKPT_PATH: "{CKPT_DIR}/cifar100/resnext29_augmix.safetensors"
SOURCE:
  VALIDATION: 0.02
TRAIN:
  RECIPE: augmix
