# The leaderboard protocol: the 15 corruptions at severity 5, never reset, on WideResNet-28-10.
SETTING: continual
MODEL:
  ARCH: Standard
CORRUPTION:
  DATASET: cifar10_c
  SEVERITY: [5]
TEST:
  BATCH_SIZE: 200
