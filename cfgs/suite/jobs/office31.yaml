# Office-31, with the head fitted on Amazon's product photos.
_BASE_: _head.yaml
MODEL:
  CKPT_PATH: "{CKPT_DIR}/suite/office31.safetensors"
CORRUPTION:
  DATASET: office31
  TYPE: [webcam, dslr]
