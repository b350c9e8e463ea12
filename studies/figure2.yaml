# Figure 2a, the temperature, and 2c, the share of known severities. table11.yaml is 2b.
base: "{dataset}/{method}.yaml"
needs:
  models: [cifar10_c/cuplot_resnet50.yaml, cifar100_c/cuplot_resnet50.yaml]
grid:
  - dataset: cifar10_c
    method: cuplot_resnet50
    CORRUPTION.TYPE: shot_noise
    CUPLOT.TEMPERATURE: [0.03, 0.1, 0.3, 1, 3, 10] # the paper's start at 0.3, for its L1 scores
  - dataset: cifar10_c
    method: cuplot_at
    CURRICULUM.KNOWN_SHARE: &shares [0, 0.2, 0.4, 0.6, 0.8, 1]
    MODEL.ARCH: cifar_resnet50
    MODEL.CKPT_PATH: "{CKPT_DIR}/cifar10/{MODEL.ARCH}.safetensors"
  - dataset: cifar100_c
    method: cuplot_at
    CURRICULUM.KNOWN_SHARE: *shares
    MODEL.ARCH: cifar_resnet50
    MODEL.CKPT_PATH: "{CKPT_DIR}/cifar100/{MODEL.ARCH}.safetensors"
seeds: [1, 2, 3]
