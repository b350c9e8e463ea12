# CUPLOT and five strong baselines on the public ResNet-20. Each config had the same 8 trials on the
# held-out corruptions, has the same add-ons, and predicts after its update from two views.
base: cifar10_c/resnet20/{method}.yaml
needs:
  corruptions: cifar10
set:
  CORRUPTION.NUM_EX: 600
grid:
  method: [cuplot, roid_recipe, dplot_recipe, cmf_recipe, shot_im_recipe, spa_recipe]
seeds: [1, 2, 3]
