# The main config and SHOT-IM with its add-ons on both small models, on a short stream.
base: cifar100_c/{method}.yaml
needs:
  models: [cifar100_c/small_resnet.yaml, cifar100_c/small_vit.yaml]
  corruptions: cifar100
set:
  MODEL.CKPT_PATH: "{MODEL.ARCH}.safetensors"
  CORRUPTION.TYPE: [gaussian_noise, defocus_blur, fog, jpeg_compression]
  CORRUPTION.NUM_EX: 2000
grid:
  MODEL.ARCH: [small_resnet, small_vit]
  method: [source, shot_im_recipe, cuplot]
