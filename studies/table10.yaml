# Table 10: the number of stages, on DomainNet.
base: domainnet/cuplot.yaml
needs:
  models: domainnet/source.yaml
set:
  CORRUPTION.TYPE: clipart
grid:
  CURRICULUM.STAGES: [1, 2, 3, 4]
seeds: [1, 2, 3]
