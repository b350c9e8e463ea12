# Untuned methods on OpenAI's CLIP. `imagenet` is a folder of yours, with images in folders named by
# WordNet id. Each domain starts afresh.
base: folder/{method}.yaml
needs:
  corruptions: imagenet
set:
  MODEL.USE_CLIP: true
  MODEL.ARCH: ViT-B-32
  MODEL.WEIGHTS: openai
  CORRUPTION.NUM_EX: 512
grid:
  - method: &methods [source, neo]
    DATA_DIR: imagenet
  - method: *methods
    DATA_DIR: imagenet-c
    CORRUPTION: &noisy {DATASET: folder_c, SEVERITY: 3, TYPE: gaussian_noise}
  - method: cuplot
    CUPLOT.LR_SCALE: 0
    CURRICULUM.PARAMETERS: head
    DATA_DIR: imagenet-c
    CORRUPTION: *noisy
  - method: cuplot
    CUPLOT.LR_SCALE: 0
    CURRICULUM.PARAMETERS: head
    DATA_DIR: imagenet
