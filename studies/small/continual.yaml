# The tuned source-free methods on the 15 corruptions, and what each part of CUPLOT is worth.
base: cifar100_c/small/{method}.yaml
set:
  CORRUPTION.NUM_EX: 2000
grid:
  - method: [cuplot, roid, shot_im, deyo, eta, rmt_source_free, norm_test, source]
  - method: [cuplot_nm, shot_im_curriculum, deyo_curriculum]
  - method: cuplot
    CURRICULUM.CRITERION: random
  - method: [cuplot, roid]
    TEST.FLIP_AVERAGE: true
  - method: cuplot
    LAYERS.FILTER_LR: 0
  - method: roid # as released
    LAYERS.FILTER_LR: 0
    LAYERS.EARLY_LR: 0
    OPTIM.BETA: 0.9
seeds: [1, 2, 3]
