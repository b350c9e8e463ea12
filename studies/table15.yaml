# Table 15: arrival order and random order.
base: "{dataset}/{method}.yaml"
needs:
  models: [cifar10_c/cuplot_resnet50.yaml, cifar100_c/cuplot_resnet50.yaml]
grid:
  - dataset: [cifar10_c, cifar100_c]
    method: cuplot_resnet50
    CURRICULUM.CRITERION: &criteria [sequential, random, gradient]
  - dataset: imagenet_c
    method: cuplot_online
    CURRICULUM.CRITERION: *criteria
seeds: [1, 2, 3]
