# The main config on the small ResNet's 15 corruptions, beside baselines that were tuned for it.
base: cifar100_c/{method}.yaml
needs:
  models: cifar100_c/small_resnet.yaml
  corruptions: cifar100
set:
  MODEL.ARCH: small_resnet
  MODEL.CKPT_PATH: small_resnet.safetensors
  MIXED_PRECISION: false
  CORRUPTION.NUM_EX: 2000
grid:
  - method: [cuplot, small/dplot, small/rmt_source_free, small/deyo, small/roid, small/shot_im]
  - method: [small/eta, small/norm_test, small/source]
seeds: [1, 2, 3]
