# Table 4: CUPLOT against one stage. The text says PACS, and the domains are VLCS's.
base: [vlcs/cuplot.yaml, vlcs/cuplot_nm.yaml]
needs:
  models: vlcs/source.yaml
grid:
  MODEL.ARCH: [resnet18, resnet50]
  CORRUPTION.TYPE: [Caltech101, LabelMe, SUN09, VOC2007]
seeds: [1, 2, 3]
