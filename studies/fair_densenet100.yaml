# The same six on the public DenseNet-100, untuned. The stream is short, so that a CPU can run it.
base: cifar100_c/{method}.yaml
needs:
  corruptions: cifar100
set:
  MODEL.ARCH: densenet100
  CORRUPTION.NUM_EX: 100
  TEST.BATCH_SIZE: 100
grid:
  - method: [cuplot, roid_recipe, cmf_recipe, shot_im_recipe, spa_recipe]
    TEST.FLIP_AVERAGE: true
  - method: dplot_recipe # It predicts from both views by itself.
