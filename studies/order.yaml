# What CUPLOT's order is worth, and how the source-free rivals do, on the held-out corruptions.
base: cifar100_c/{method}.yaml
set:
  CORRUPTION.TYPE: [speckle_noise, gaussian_blur, spatter, saturate]
  CORRUPTION.NUM_EX: 2000
grid:
  - method: cuplot
    CURRICULUM.CRITERION: [gradient, random]
  - method: cuplot
    CURRICULUM.STAGES: 1
  - method: [norm_test, shot_im, deyo, eta, roid, rmt_source_free]
    TEST.PREDICT: after
seeds: [1, 2, 3]
