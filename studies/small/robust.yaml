# Shuffled, class-sorted and tiny batches, under four corruptions. For clean images, override
# CORRUPTION.DATASET folder CORRUPTION.TYPE images DATA_DIR <class folders>.
base: cifar100_c/{method}.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MODEL.ARCH: small_resnet
  MODEL.CKPT_PATH: small_resnet.safetensors
  CHANNELS_LAST: true
  CORRUPTION.TYPE: [gaussian_noise, defocus_blur, fog, jpeg_compression]
grid:
  - method: &all [source, norm_test, cuplot_basic, cuplot_robust]
    CORRUPTION.NUM_EX: 2000
  - method: *all
    TEST.BATCH_SIZE: 32
    CORRUPTION.NUM_EX: 1000
  - method: &few [source, norm_test, cuplot_robust]
    SETTING: correlated
  - method: *few
    TEST.BATCH_SIZE: [1, 8]
    CORRUPTION.NUM_EX: 1000
