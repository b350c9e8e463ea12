# PACS, with the head fitted on its photos.
_BASE_: _head.yaml
CORRUPTION:
  DATASET: pacs
  TYPE: [art_painting, cartoon, sketch]
