# Table 7: orders for the samples whose severity is not known.
base: cifar10_m35/cuplot_{order}.yaml
needs:
  models: cifar10_c/cuplot_resnet50.yaml
grid:
  order: [at, entropy, margin, maximum]
  CURRICULUM.KNOWN_SHARE: [0.1, 0.2, 0.3, 0.4]
seeds: [1, 2, 3]
