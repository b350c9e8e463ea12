# Untuned methods on OpenAI's CLIP. Run it from a clone's root. `imagenet` is a folder of yours,
# with images in folders named by WordNet id. Each domain starts afresh.
base: folder/{method}.yaml
needs:
  corruptions: imagenet
set:
  MODEL.ARCH: benchmarks/zero_shot.py:vit_b32
  MODEL.INPUT_SIZE: 224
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
