# Ten rounds of four corruptions, and then clean images. Each domain has the same images each time.
base: cifar100_c/cuplot_auto.yaml
needs:
  models: [cifar100_c/small_resnet.yaml, cifar100_c/small_vit.yaml]
  corruptions: cifar100
set:
  MODEL.CKPT_PATH: "{MODEL.ARCH}.safetensors"
  CORRUPTION.NUM_EX: 256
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
    clean, clean, clean, clean, clean]
grid:
  MODEL.ARCH: [small_resnet, small_vit]
