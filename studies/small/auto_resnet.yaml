# cuplot_auto on the stream of continual.yaml, predicting after its update as the baselines there do.
base: cifar100_c/cuplot_auto.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MODEL.ARCH: small_resnet
  MODEL.CKPT_PATH: small_resnet.safetensors
  CORRUPTION.NUM_EX: 2000
  TEST.BATCH_SIZE: 200
  TEST.PREDICT: after
