# Figure 1a: the gradient order against a random one, its reverse, and the batch at once.
base: cifar100_c/cuplot_resnet50.yaml
needs:
  models: cifar100_c/cuplot_resnet50.yaml
grid:
  - CURRICULUM.CRITERION: [gradient, random]
  - CURRICULUM.REVERSE: true
  - CURRICULUM.STAGES: 1
seeds: [1, 2, 3]
