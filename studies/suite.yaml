# Where does a method gain, and where does it do harm? Every job of the suite, on every kind of
# stream that its data allows. Override MODEL.ADAPTATION for another method. See docs/suite.md.
base: suite/jobs/{job}.yaml
unadapted: true
needs:
  models:
    - cifar100_c/small_resnet.yaml
    - cifar100_c/small_vit.yaml
    - suite/jobs/office31.yaml
    - suite/jobs/pacs.yaml
    - suite/jobs/pacs_guitar.yaml
  corruptions: [cifar10, cifar100, imagenet-val/clean]
set:
  MODEL.ADAPTATION: cuplot_auto
  CORRUPTION.NUM_EX: 2048
grid:
  # The jobs with corruptions, on clean and on corrupted images.
  - job: &corrupted [resnet20, small_resnet, small_vit, mobilenet]
    CORRUPTION.TYPE: &both [[clean], [gaussian_noise, defocus_blur, fog, jpeg_compression]]
    TEST.BATCH_SIZE: [64, 8, 1]
  - {job: *corrupted, CORRUPTION.TYPE: *both, CORRUPTION.JUNK: 0.3}
  - {job: *corrupted, CORRUPTION.TYPE: *both, CORRUPTION.REPEATS: 16}
  - {job: resnet20, CORRUPTION.TYPE: *both, CORRUPTION.CLASSES: [5, 2]}
  - {job: [small_resnet, small_vit], CORRUPTION.TYPE: *both, CORRUPTION.CLASSES: [20, 5]}
  - job: &cifar [resnet20, small_resnet, small_vit]
    CORRUPTION.TYPE: *both
    SETTING: correlated
    CORRUPTION.CLASSES: 10
  - {job: *cifar, CORRUPTION.TYPE: *both, SETTING: class_runs}
  - {job: *corrupted, CORRUPTION.TYPE: [[clean, gaussian_noise]], SETTING: mixed_domains}
  - job: *corrupted
    CORRUPTION.TYPE: [[clean, gaussian_noise]]
    SETTING: mixed_domains_alternating
    TEST.BATCH_SIZE: 8
  - {job: *corrupted, SETTING: mixed_domains}

  # The jobs with natural shifts, on held-out source images and on the targets.
  - job: &natural [office31, pacs, pacs_guitar]
    TEST.SPLIT: &splits [validation, test]
    TEST.BATCH_SIZE: [64, 8, 1]
  - {job: *natural, TEST.SPLIT: *splits, CORRUPTION.JUNK: 0.3}
  - {job: *natural, TEST.SPLIT: *splits, CORRUPTION.REPEATS: 16}
  - {job: *natural, TEST.SPLIT: *splits, SETTING: [correlated, class_runs]}
  - {job: office31, TEST.SPLIT: *splits, CORRUPTION.CLASSES: 5}
  - {job: pacs, TEST.SPLIT: *splits, CORRUPTION.CLASSES: 2}
  - {job: *natural, SETTING: mixed_domains}
  - {job: *natural, SETTING: mixed_domains_alternating, TEST.BATCH_SIZE: 8}
