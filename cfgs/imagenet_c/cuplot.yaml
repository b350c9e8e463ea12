# For the host benchmark's runner, which reads ImageNet-C: its protocol, with the optimiser that it
# gives Tent and ROID there. The rate has not been tuned for CUPLOT.
CHANNELS_LAST: true
MODEL:
  ADAPTATION: cuplot
  ARCH: resnet50
CORRUPTION:
  DATASET: imagenet_c
  SEVERITY: [5]
TEST:
  BATCH_SIZE: 64
OPTIM:
  METHOD: SGD
  LR: 2.5e-4
CUPLOT:
  LR_SCALE: 1
