# The paper's Tables 1 and 16: timm's ViT-B/32, reset for each corruption, batch 128.
_BASE_: _base.yaml
SETTING: reset_each_shift
MODEL:
  ARCH: vit_base_patch32_224.augreg_in21k_ft_in1k
TEST:
  BATCH_SIZE: 128
