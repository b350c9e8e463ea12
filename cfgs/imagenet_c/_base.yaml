# The leaderboard protocol: 5,000 images of the 15 corruptions at severity 5, never reset.
MODEL:
  ARCH: resnet50
CORRUPTION:
  DATASET: imagenet_c
  SEVERITY: [5]
TEST:
  BATCH_SIZE: 64
