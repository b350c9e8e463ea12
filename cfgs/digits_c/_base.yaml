# The stream of `cuplot demo`, which supplies the model and the paths.
CORRUPTION:
  DATASET: digits_c
  TYPE: [gaussian_noise, defocus_blur, zoom_blur, fog, elastic_transform] # every third of the 15
  SEVERITY: [5]
TEST:
  BATCH_SIZE: 64
  NUM_WORKERS: 0
