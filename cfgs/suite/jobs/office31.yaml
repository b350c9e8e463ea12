# Office-31, with the head fitted on Amazon's product photos.
_BASE_: _head.yaml
CORRUPTION:
  DATASET: office31
  TYPE: [webcam, dslr]
