# Tiny and class-sorted batches, under four corruptions and on clean images.
base: cifar100_c/{method}.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MODEL.ARCH: small_resnet
  MODEL.CKPT_PATH: small_resnet.safetensors
  CHANNELS_LAST: true
  CORRUPTION.NUM_EX: 1000
grid:
  - method: &methods [source, norm_test, cuplot_robust]
    CORRUPTION.TYPE: &domains [[gaussian_noise, defocus_blur, fog, jpeg_compression], [clean]]
    TEST.BATCH_SIZE: 8
  - method: *methods
    CORRUPTION.TYPE: *domains
    SETTING: correlated
