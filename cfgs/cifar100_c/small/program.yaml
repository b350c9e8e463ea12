# Written by `cuplot tune`: trial 2 of 8, with 48.94% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
LAYERS:
  EARLY_LR: 0.001
  FILTER_LR: 0.5
MODEL:
  ADAPTATION: program
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
OPTIM:
  BETA: 0.0
  LR: 0.0001
PROGRAM:
  ALPHA: 0.5
  TEMPERATURE: 0.1
SETTING: continual
TEST:
  BATCH_SIZE: 200
  PREDICT: after
TUNING:
  DOMAINS:
  - gaussian_blur
  - saturate
  - spatter
  - speckle_noise
  SELECTION: held_out
  TRIALS: 8
