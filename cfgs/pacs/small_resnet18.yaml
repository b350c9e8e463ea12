# A ResNet-18 that `cuplot train` makes in minutes on a CPU. `cuplot run` tests it unadapted.
_BASE_: source.yaml
MODEL:
  ARCH: timm/resnet18.a1_in1k
  INPUT_SIZE: 128
TRAIN:
  STEPS: 300
  BATCH_SIZE: 16
  LR: 5e-4
  SCHEDULE: one_cycle
