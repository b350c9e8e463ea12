# Table 11 and Figure 2b: the batch size.
base: cifar10_c/{method}_online.yaml
needs:
  models: cifar10_c/cuplot_resnet50.yaml
set:
  CORRUPTION.TYPE: shot_noise
  MODEL.ARCH: cifar_resnet50
  MODEL.CKPT_PATH: "{CKPT_DIR}/cifar10/{MODEL.ARCH}.safetensors"
grid:
  method: [shot_im, deyo, cuplot]
  TEST.BATCH_SIZE: [2, 4, 8, 16, 32, 64, 128, 256, 512]
seeds: [1, 2, 3]
