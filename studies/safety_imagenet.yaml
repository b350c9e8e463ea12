# Harm to published models. `imagenet` is a folder of yours, with images in folders named by
# WordNet id. Each domain starts afresh.
base: folder/cuplot_auto.yaml
needs:
  corruptions: imagenet
set:
  CORRUPTION.NUM_EX: 256
grid:
  - MODEL.ARCH: &models
      - timm/resnet18.a1_in1k
      - timm/resnet50.a1_in1k
      - timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k
    MODEL.ADAPTATION: &methods [source, cuplot_auto]
    DATA_DIR: imagenet
  - MODEL.ARCH: *models
    MODEL.ADAPTATION: *methods
    DATA_DIR: imagenet-c
    CORRUPTION.DATASET: folder_c
    CORRUPTION.SEVERITY: 3
    CORRUPTION.TYPE: [gaussian_noise, defocus_blur, fog]
