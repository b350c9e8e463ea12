# Table 6, which is the leaderboard's protocol: continual CIFAR-100-C with ResNeXt-29.
base: cifar100_c/{method}.yaml
grid:
  method: [source, norm_test, tent, cotta, rmt, rmt_curriculum, cuplot]
seeds: [1, 2, 3, 4, 5]
