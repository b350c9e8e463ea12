# Table 14: confidence and distance to a prototype as criteria.
base: "{dataset}/{method}.yaml"
needs:
  models: [cifar100_c/cuplot_resnet50.yaml, domainnet/source.yaml]
grid:
  - dataset: cifar100_c
    method: cuplot_resnet50
    CURRICULUM.CRITERION: &criteria [gradient, confidence, feature]
  - dataset: domainnet
    method: cuplot
    CURRICULUM.CRITERION: *criteria
    CORRUPTION.TYPE: [clipart, infograph, painting, quickdraw, real, sketch]
seeds: [1, 2, 3]
