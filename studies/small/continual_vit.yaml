# CUPLOT and the best of its tuned baselines on the small ViT.
base: cifar100_c/small_vit/{method}.yaml
needs:
  models: cifar100_c/small_vit.yaml
  corruptions: cifar100
set:
  MIXED_PRECISION: true
  CORRUPTION.NUM_EX: 2000
grid:
  - method: [cuplot, cmf, shot_im]
    RNG_SEED: [1, 2, 3]
  - method: tent_come
