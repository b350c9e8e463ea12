# Table 12: other criteria on CIFAR-100-C. The paper averages each family of corruptions.
base: cifar100_c/cuplot_resnet50.yaml
needs:
  models: cifar100_c/cuplot_resnet50.yaml
grid:
  CURRICULUM.CRITERION: [gradient, entropy, loss]
seeds: [1, 2, 3]
