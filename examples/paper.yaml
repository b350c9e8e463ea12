# The tables and figures that paper.tex sets on a page.
# The stream is short, so that it takes minutes once the model is trained. Claim nothing from it.
base: cifar100_c/small/{method}.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  CORRUPTION.TYPE: [gaussian_noise, defocus_blur, fog, jpeg_compression]
  CORRUPTION.NUM_EX: 300
  TEST.BATCH_SIZE: 100
  TEST.NUM_WORKERS: 0
grid:
  - method: [source, norm_test, shot_im, roid, cuplot]
  - method: [shot_im, roid, cuplot]
    TEST.BUDGET: 2
  - method: cuplot
    CURRICULUM.STAGES: [1, 2, 3]
seeds: [1, 2]
tables:
  main:
    metric: accuracy
    rows: &methods
      Source: source
      BN: norm_test
      SHOT-IM: shot_im
      ROID: roid
      CUPLOT: cuplot
  cost:
    columns: cost
    rows: *methods
  compute:
    columns: settings
    rows: {SHOT-IM: shot_im, ROID: roid, CUPLOT: cuplot}
  stages:
    where: {method: cuplot}
    rows:
      One stage: {CURRICULUM.STAGES: 1}
      Two stages: {CURRICULUM.STAGES: 2}
      Three stages: {CURRICULUM.STAGES: 3}
