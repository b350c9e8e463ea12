# Tables 1 and 17 to 19: every method on the corruption sets, reset for each corruption.
base: "{dataset}/{method}.yaml"
needs:
  models: [cifar10_c/cuplot_resnet50.yaml, cifar100_c/cuplot_resnet50.yaml]
set:
  SETTING: reset_each_shift
  TEST.BATCH_SIZE: 128
grid:
  - dataset: cifar10_c
    method: &methods [source, norm_test, tent, pl, shot_im, t3a, tast, tast_bn, tsd, program, deyo, cuplot_online]
    MODEL.ARCH: cifar_resnet50
    MODEL.CKPT_PATH: "{CKPT_DIR}/cifar10/{MODEL.ARCH}.safetensors"
  - dataset: cifar100_c
    method: *methods
    MODEL.ARCH: cifar_resnet50
    MODEL.CKPT_PATH: "{CKPT_DIR}/cifar100/{MODEL.ARCH}.safetensors"
  - dataset: imagenet_c
    method: [source, pl, shot_im_online, t3a, tast, tsd, program, deyo_online, cuplot_online]
    MODEL.ARCH: vit_base_patch32_224.augreg_in21k_ft_in1k
seeds: [1, 2, 3]
