# Table 16: SHOT-IM and DeYO, with and without the curriculum.
base: "{dataset}/{method}_online.yaml"
needs:
  models: [cifar10_c/cuplot_resnet50.yaml, cifar100_c/cuplot_resnet50.yaml]
grid:
  - dataset: cifar10_c
    method: &methods [shot_im, shot_im_curriculum, deyo, deyo_curriculum]
    MODEL.ARCH: cifar_resnet50
    MODEL.CKPT_PATH: "{CKPT_DIR}/cifar10/{MODEL.ARCH}.safetensors"
  - dataset: cifar100_c
    method: *methods
    MODEL.ARCH: cifar_resnet50
    MODEL.CKPT_PATH: "{CKPT_DIR}/cifar100/{MODEL.ARCH}.safetensors"
  - dataset: imagenet_c
    method: *methods
seeds: [1, 2, 3]
