# The stream of `cuplot demo`, which makes the data and the weights.
MODEL:
  ARCH: digits_cnn
  CKPT_PATH: "{CKPT_DIR}/digits_cnn.safetensors"
CORRUPTION:
  DATASET: digits_c
  TYPE: [gaussian_noise, defocus_blur, zoom_blur, fog, elastic_transform] # every third of the 15
  SEVERITY: [5]
TEST:
  BATCH_SIZE: 64
  NUM_WORKERS: 0
  KEEP_SAMPLES: 400
