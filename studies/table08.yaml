# Table 8: shifts in time.
base: "{dataset}/{method}.yaml"
needs:
  models: [yearbook/source.yaml, evis/source.yaml]
grid:
  dataset: [yearbook, evis]
  method: [source, norm_test, tent, pl, shot_im, tsd, cuplot]
seeds: [1, 2, 3]
