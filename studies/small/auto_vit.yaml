# cuplot_auto beside baselines that were tuned for the small ViT, with its filter.
base:
  - cifar100_c/cuplot_auto.yaml
  - cifar100_c/source.yaml
  - cifar100_c/small_vit/deyo.yaml
  - cifar100_c/small_vit/roid.yaml
needs:
  models: cifar100_c/small_vit.yaml
  corruptions: cifar100
set:
  MODEL.ARCH: small_vit
  MODEL.CKPT_PATH: small_vit.safetensors
  CORRUPTION.NUM_EX: 1024
  TEST.BATCH_SIZE: 64
