# MobileNetV3, on ImageNet validation images in imagenet-val/clean and their corruptions beside it.
_BASE_: _corrupted.yaml
DATA_DIR: imagenet-val
MODEL:
  ARCH: timm/mobilenetv3_large_100.ra_in1k
CORRUPTION:
  DATASET: folder_c
  SEVERITY: [3]
