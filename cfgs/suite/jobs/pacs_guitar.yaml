# Two uneven classes: PACS's guitars, a tenth of the images, against the rest.
_BASE_: pacs.yaml
MODEL:
  CKPT_PATH: "{CKPT_DIR}/suite/pacs_guitar.safetensors"
CORRUPTION:
  DATASET: pacs_guitar
