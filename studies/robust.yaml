# Shuffled, class-sorted and tiny batches, under four corruptions. For clean images, override
# CORRUPTION.DATASET folder CORRUPTION.TYPE images DATA_DIR <class folders>.
base: cifar100_c/{method}.yaml
set:
  CORRUPTION.TYPE: [gaussian_noise, defocus_blur, fog, jpeg_compression]
grid:
  - method: [source, norm_test, roid, cuplot, cuplot_robust]
    SETTING: [continual, correlated]
    CORRUPTION.NUM_EX: 2000
  - method: &few [source, norm_test, cuplot_robust]
    SETTING: correlated
  - method: *few
    TEST.BATCH_SIZE: [1, 8]
    CORRUPTION.NUM_EX: 1000
