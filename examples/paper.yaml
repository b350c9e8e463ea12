# A main table, an ablation and their figures, which paper.tex sets on a page.
# The stream is short, so that it takes minutes once the model is trained. Claim nothing from it.
base: cifar100_c/small/{method}.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  CORRUPTION.NUM_EX: 200
grid:
  - method: [source, norm_test, shot_im, roid, cuplot]
  - method: cuplot
    CURRICULUM.CRITERION: random
  - method: cuplot
    CURRICULUM.STAGES: 1
seeds: [1, 2]
tables:
  main:
    rows:
      Source: source
      BN: norm_test
      SHOT-IM: shot_im
      ROID: roid
      CUPLOT: cuplot
  ablation:
    where: {method: cuplot}
    rows:
      Gradient order: {}
      Random order: {CURRICULUM.CRITERION: random}
      One stage: {CURRICULUM.STAGES: 1}
    reference: Gradient order
    domains: false
