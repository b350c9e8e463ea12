# Ten rounds of one stream. One round, by an override, is the yardstick for memory.
base: cifar100_c/small/cuplot_basic.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MIXED_PRECISION: false
  CORRUPTION.NUM_EX: 1000
  CORRUPTION.TYPE: [
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
  ]
