# Table 13: other criteria on PACS. Its accuracies are those of a ResNet-50.
base: pacs/cuplot.yaml
needs:
  models: pacs/source.yaml
set:
  MODEL.ARCH: resnet50
grid:
  CURRICULUM.CRITERION: [gradient, entropy, loss]
  CORRUPTION.TYPE: [art_painting, cartoon, photo, sketch]
seeds: [1, 2, 3]
