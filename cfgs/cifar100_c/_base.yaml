# The leaderboard protocol: the 15 corruptions at severity 5, never reset, on the AugMix ResNeXt-29.
SETTING: continual
MODEL:
  ARCH: Hendrycks2020AugMix_ResNeXt
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY: [5]
TEST:
  BATCH_SIZE: 200
