# The years from 1971 on, in order and never reset. `cuplot train` makes the model, as Wild-Time does.
MODEL:
  ARCH: yearbook_cnn
  CKPT_PATH: "{CKPT_DIR}/yearbook/{MODEL.ARCH}.safetensors"
CORRUPTION:
  DATASET: yearbook
SOURCE:
  VALIDATION: 0.1
