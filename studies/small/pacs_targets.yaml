# A part of Table 20, at 128 px and with briefly trained models.
base: pacs/{method}.yaml
needs:
  models: pacs/small_resnet18.yaml
set:
  MODEL.ARCH: timm/resnet18.a1_in1k
grid:
  method: [source, norm_test, tent, shot_im, tsd, deyo, cuplot]
  CORRUPTION.TYPE: [art_painting, cartoon, photo, sketch]
