# Table 1's model, which `cuplot train` makes with this config.
_BASE_: cuplot_online.yaml
MODEL:
  ARCH: cifar_resnet50
  CKPT_PATH: "{CKPT_DIR}/cifar10/{MODEL.ARCH}.safetensors"
CURRICULUM:
  PARAMETERS: adapted # as in the paper
TRAIN:
  RECIPE: contrastive
