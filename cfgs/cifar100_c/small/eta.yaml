# Written by `cuplot tune`: trial 7 of 8, with 47.14% error.
CHANNELS_LAST: true
CORRUPTION:
  DATASET: cifar100_c
  SEVERITY:
  - 5
EATA:
  D_MARGIN: 0.8
  FISHER_ALPHA: 1.0
  MARGIN_E0: 0.4
LAYERS:
  EARLY_LR: 0.001
  FILTER_LR: 0.5
MIXED_PRECISION: true
MODEL:
  ADAPTATION: eata
  ARCH: small_resnet
  CKPT_PATH: small_resnet.safetensors
OPTIM:
  BETA: 0.0
  LR: 0.00056
SETTING: continual
SOURCE:
  ENABLED: false
  NUM_SAMPLES: 2000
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
