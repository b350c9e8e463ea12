# The tuned source-free methods on the 15 corruptions, and what CUPLOT's order is worth.
base: cifar100_c/small/{method}.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MODEL.ARCH: small_resnet
  MODEL.CKPT_PATH: small_resnet.safetensors
  MIXED_PRECISION: false
  CORRUPTION.NUM_EX: 2000
grid:
  - method: [cuplot, dplot, roid, shot_im, deyo, eta, rmt_source_free, norm_test, source]
    RNG_SEED: &seeds [1, 2, 3]
  - method: [cuplot_basic, cuplot_nm, shot_im_curriculum, deyo_curriculum]
    RNG_SEED: *seeds
  - method: cuplot_basic
    CURRICULUM.CRITERION: random
    RNG_SEED: *seeds
  - method: cuplot
    TEST.FLIP_AVERAGE: true
    RNG_SEED: *seeds
  - method: ../roid_recipe
    OPTIM.STEPS: [1, 2]
    RNG_SEED: *seeds
  - method: cmf
