# Does a method ever do harm? Nine kinds of stream, clean and corrupted, on both small models. For
# another method, sweep once as it is, and again with MODEL.ADAPTATION overridden.
base: cifar100_c/cuplot_auto.yaml
needs:
  models: [cifar100_c/small_resnet.yaml, cifar100_c/small_vit.yaml]
  corruptions: cifar100
set:
  MODEL.CKPT_PATH: "{MODEL.ARCH}.safetensors"
grid:
  - MODEL.ARCH: &models [small_resnet, small_vit]
    MODEL.ADAPTATION: &methods [source, cuplot_auto]
    CORRUPTION.TYPE: clean
    CORRUPTION.NUM_EX: 1024
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: *methods
    CORRUPTION.TYPE: clean
    CORRUPTION.NUM_EX: 1024
    CORRUPTION.CLASSES: [20, 5]
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: *methods
    CORRUPTION.TYPE: clean
    CORRUPTION.NUM_EX: 1024
    SETTING: correlated
    CORRUPTION.CLASSES: 10
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: *methods
    CORRUPTION.TYPE: clean
    CORRUPTION.NUM_EX: 1024
    CORRUPTION.JUNK: 0.3
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: *methods
    CORRUPTION.TYPE: clean
    CORRUPTION.NUM_EX: 1024
    CORRUPTION.REPEATS: 16
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: cuplot_auto
    CORRUPTION.TYPE: clean
    CORRUPTION.NUM_EX: 1024
    TEST.BATCH_SIZE: [1, 8]
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: *methods
    CORRUPTION.TYPE: &four [[gaussian_noise, defocus_blur, fog, jpeg_compression]]
    CORRUPTION.NUM_EX: 512
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: *methods
    CORRUPTION.TYPE: *four
    CORRUPTION.NUM_EX: 512
    CORRUPTION.CLASSES: [20, 5]
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: *methods
    CORRUPTION.TYPE: *four
    CORRUPTION.NUM_EX: 512
    SETTING: correlated
    CORRUPTION.CLASSES: 10
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: *methods
    CORRUPTION.TYPE: *four
    CORRUPTION.NUM_EX: 512
    CORRUPTION.JUNK: 0.3
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: *methods
    CORRUPTION.TYPE: *four
    CORRUPTION.NUM_EX: 512
    CORRUPTION.REPEATS: 16
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: cuplot_auto
    CORRUPTION.TYPE: *four
    CORRUPTION.NUM_EX: 512
    TEST.BATCH_SIZE: [1, 8]
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: *methods
    CORRUPTION.TYPE:
      - [gaussian_noise, defocus_blur, fog, jpeg_compression]
      - [clean, gaussian_noise]
    CORRUPTION.NUM_EX: 1024
    SETTING: mixed_domains
