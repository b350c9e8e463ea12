# The main command's whole stream, with only the model and the data changed.
base: cifar100_c/{method}.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MODEL.ARCH: small_resnet
  MODEL.CKPT_PATH: small_resnet.safetensors
grid:
  method: [source, norm_test, roid, roid_recipe, cuplot_basic, cuplot]
