# One PACS target: the paper's baselines as shipped.
base: pacs/{method}.yaml
needs:
  models: pacs/small_resnet18.yaml
set:
  CORRUPTION.TYPE: art_painting
  MODEL.ARCH: timm/resnet18.a1_in1k
  CHANNELS_LAST: true
  TEST.PREDICT: after
grid:
  - method: [source, norm_test, tent, pl, shot_im, t3a, tast, tast_bn, tsd, program, deyo, cuplot]
  - method: cuplot
    ROBUST.ENABLED: true
