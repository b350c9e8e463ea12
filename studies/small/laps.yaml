# Five rounds of one stream.
base: cifar100_c/cuplot.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MODEL.ARCH: small_resnet
  MODEL.CKPT_PATH: small_resnet.safetensors
  CORRUPTION.NUM_EX: 1000
  CORRUPTION.TYPE: [
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
    gaussian_noise, defocus_blur, fog, jpeg_compression,
  ]
