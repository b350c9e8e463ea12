# Streams that are harder than the benchmark's.
base: cifar100_c/{method}.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MODEL.ARCH: small_resnet
  MODEL.CKPT_PATH: small_resnet.safetensors
  CORRUPTION.TYPE: [gaussian_noise, defocus_blur, fog, jpeg_compression]
  CORRUPTION.NUM_EX: 2000
grid:
  - method: &methods [norm_test, roid_recipe, cuplot]
    CORRUPTION.CLASSES: 20
  - method: *methods
    CORRUPTION.JUNK: 0.3
  - method: *methods
    SETTING: mixed_domains
    CORRUPTION.NUM_EX: 8000
  - method: *methods
    SETTING: gradual
    CORRUPTION.NUM_EX: 400
