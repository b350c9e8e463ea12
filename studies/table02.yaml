# Tables 2, 20, 22, 24 and 26: every method on each target domain.
base: "{dataset}/{method}.yaml"
needs:
  models: [pacs/source.yaml, vlcs/source.yaml, office_home/source.yaml, domainnet/source.yaml]
set:
  MODEL.ARCH: resnet18
grid:
  - dataset: pacs
    method: &methods [source, norm_test, tent, pl, shot_im, t3a, tast, tast_bn, tsd, program, deyo, cuplot]
    CORRUPTION.TYPE: [art_painting, cartoon, photo, sketch]
  - dataset: vlcs
    method: *methods
    CORRUPTION.TYPE: [Caltech101, LabelMe, SUN09, VOC2007]
  - dataset: office_home
    method: *methods
    CORRUPTION.TYPE: [Art, Clipart, Product, RealWorld]
  - dataset: domainnet
    method: *methods
    CORRUPTION.TYPE: [clipart, infograph, painting, quickdraw, real, sketch]
seeds: [1, 2, 3]
