# From the basic recipe to the tuned one on the small ViT, a step at a time, on the held-out
# corruptions. For speed no row has a view, and all score over the head.
base: cifar100_c/{method}.yaml
needs:
  models: cifar100_c/small_vit.yaml
  corruptions: cifar100
set:
  MODEL.ARCH: small_vit
  MODEL.CKPT_PATH: small_vit.safetensors
  MIXED_PRECISION: true
  TEST.BATCH_SIZE: 64
  TEST.PREDICT: before
  CORRUPTION.TYPE: [gaussian_blur, saturate, spatter, speckle_noise]
  CORRUPTION.NUM_EX: 640
  CUPLOT.VIEW: false
  CURRICULUM.PARAMETERS: head
grid:
  - method: [source, small_vit/cuplot]
  - method: cuplot_basic
    LAYERS.EARLY_PATCHES: [true, false]
  - method: cuplot_basic
    CUPLOT: {LR_SCALE: 0.005}
  - method: cuplot_basic
    CUPLOT: {LR_SCALE: 0.005, DIVERSITY: 3, FRESH_NORMS: [false, true]}
  - method: small_vit/cuplot
    CUPLOT: {DIVERSITY: 0}
