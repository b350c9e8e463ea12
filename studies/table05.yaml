# Table 5: time and accuracy. Run it one job at a time; each record has its peak memory.
base: cifar100_c/{method}.yaml
needs:
  models: cifar100_c/cuplot_resnet50.yaml
set:
  SETTING: reset_each_shift
  TEST.BATCH_SIZE: 128
  CORRUPTION.TYPE: shot_noise
  MODEL.ARCH: cifar_resnet50
  MODEL.CKPT_PATH: "{CKPT_DIR}/cifar100/{MODEL.ARCH}.safetensors"
grid:
  method: [tent, shot_im, deyo, cuplot_online, cuplot_fast]
seeds: [1, 2, 3]
