# Table 9: the number of stages, on CIFAR-10-C.
base: cifar10_c/cuplot_resnet50.yaml
needs:
  models: cifar10_c/cuplot_resnet50.yaml
set:
  CORRUPTION.TYPE: shot_noise
grid:
  CURRICULUM.STAGES: [1, 2, 3, 4]
seeds: [1, 2, 3]
