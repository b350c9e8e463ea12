# A part of suite.yaml, with shorter streams, that one CPU core runs in about 20 minutes. The
# cheapest model gets every kind of stream, and the others get a few. See docs/suite.md.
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
  TEST.NUM_WORKERS: 0
grid:
  - job: resnet20
    CORRUPTION.TYPE: &both [[clean], [gaussian_noise, defocus_blur, fog, jpeg_compression]]
    CORRUPTION.NUM_EX: 512
    TEST.BATCH_SIZE: [64, 8, 1]
  - {job: resnet20, CORRUPTION.TYPE: *both, CORRUPTION.NUM_EX: 512, CORRUPTION.JUNK: 0.3}
  - {job: resnet20, CORRUPTION.TYPE: *both, CORRUPTION.NUM_EX: 512, CORRUPTION.REPEATS: 16}
  - {job: resnet20, CORRUPTION.TYPE: *both, CORRUPTION.NUM_EX: 512, CORRUPTION.CLASSES: 2}
  - {job: small_resnet, CORRUPTION.TYPE: *both, CORRUPTION.NUM_EX: 512}
  - {job: small_resnet, CORRUPTION.TYPE: *both, CORRUPTION.NUM_EX: 512, CORRUPTION.CLASSES: 5}
  - {job: small_resnet, CORRUPTION.NUM_EX: 512, CORRUPTION.CLASSES: 20}
  - {job: small_resnet, CORRUPTION.NUM_EX: 512, TEST.BATCH_SIZE: 8}
  - job: &cheap [resnet20, small_resnet]
    CORRUPTION.TYPE: *both
    CORRUPTION.NUM_EX: 512
    SETTING: correlated
    CORRUPTION.CLASSES: 10
  - {job: *cheap, CORRUPTION.TYPE: *both, CORRUPTION.NUM_EX: 512, SETTING: class_runs}
  - job: *cheap
    CORRUPTION.TYPE: [[gaussian_noise, defocus_blur, fog, jpeg_compression], [clean, gaussian_noise]]
    CORRUPTION.NUM_EX: 1024
    SETTING: mixed_domains
  - job: [resnet20, small_resnet, small_vit, mobilenet]
    CORRUPTION.TYPE: [[clean, gaussian_noise]]
    CORRUPTION.NUM_EX: 768
    SETTING: mixed_domains_alternating
    TEST.BATCH_SIZE: 8
  - {job: [small_vit, mobilenet], CORRUPTION.TYPE: *both, CORRUPTION.NUM_EX: 256}
  - {job: small_vit, CORRUPTION.NUM_EX: 256, CORRUPTION.CLASSES: 5}
  - {job: small_vit, CORRUPTION.NUM_EX: 256, SETTING: class_runs}
  - {job: [office31, pacs, pacs_guitar], CORRUPTION.NUM_EX: 320, TEST.SPLIT: [validation, test]}
  - {job: [office31, pacs], CORRUPTION.NUM_EX: 320, SETTING: class_runs}
  - {job: pacs_guitar, CORRUPTION.NUM_EX: 320, TEST.BATCH_SIZE: 8}
