# An ImageNet ResNet-18 whose head `cuplot train` fits on the one domain that is not a target.
_BASE_: _base.yaml
MODEL:
  ARCH: timm/resnet18.tv_in1k
  INPUT_SIZE: 128
TRAIN:
  RECIPE: head
  PRETRAINED: true
