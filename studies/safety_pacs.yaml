# Harm under natural shifts: each PACS target, with a model that was trained on the other three.
base: pacs/{method}.yaml
needs:
  models: pacs/small_resnet18.yaml
set:
  MODEL.ARCH: timm/resnet18.a1_in1k
  CORRUPTION.NUM_EX: 1024
grid:
  method: [source, cuplot_auto]
  CORRUPTION.TYPE: [art_painting, cartoon, photo, sketch]
