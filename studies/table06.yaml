# Table 6, which is the leaderboard's protocol: continual CIFAR-100-C with ResNeXt-29.
base: cifar100_c/{method}.yaml
grid:
  - method: [source, norm_test, tent, cotta, rmt, rmt_curriculum, cuplot]
  # cuplot.yaml has add-ons that help any method. So these run as published, and with them.
  - method: [roid, eta, deyo, shot_im]
  - method: [roid_recipe, eta_recipe, deyo_recipe, shot_im_recipe]
seeds: [1, 2, 3, 4, 5]
