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
  - method: &methods [source, neo, tent, cuplot_auto, cuplot]
    DATA_DIR: imagenet
  - method: *methods
    DATA_DIR: imagenet-c
    CORRUPTION.DATASET: folder_c
    CORRUPTION.SEVERITY: 3
    CORRUPTION.TYPE: gaussian_noise
