# The paper's baselines and its ablations on the stream of its Table 1, at the continual settings.
base: cifar100_c/small/{method}.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MIXED_PRECISION: false
  SETTING: reset_each_shift
  TEST.BATCH_SIZE: 128
  CORRUPTION.TYPE: [gaussian_noise, defocus_blur, fog, jpeg_compression]
  CORRUPTION.NUM_EX: 2000
grid:
  - method: [source, norm_test, tent, pl, shot_im, t3a, tast, tast_bn, tsd, program, deyo, cuplot_basic]
  - method: cuplot_nm # Table 4
  - method: cuplot_basic # Table 9
    CURRICULUM.STAGES: [1, 3, 4]
  - method: [shot_im, deyo, cuplot_basic] # Table 11
    TEST.BATCH_SIZE: [16, 256]
  - method: cuplot_basic # Tables 12, 14 and 15
    CURRICULUM.CRITERION: [entropy, loss, confidence, feature, sequential, random]
  - method: cuplot_basic # CUPLOT-AT
    CORRUPTION.MIX_SEVERITIES: true
    CORRUPTION.SEVERITY: [[1, 2, 3, 4, 5]]
    CURRICULUM.KNOWN_SHARE: [0, 1]
