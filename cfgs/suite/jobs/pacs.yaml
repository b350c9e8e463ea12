# PACS, with the head fitted on its photos.
_BASE_: _head.yaml
MODEL:
  CKPT_PATH: "{CKPT_DIR}/suite/pacs.safetensors"
CORRUPTION:
  DATASET: pacs
  TYPE: [art_painting, cartoon, sketch]
