# Two uneven classes: PACS's guitars, a tenth of the images, against the rest.
_BASE_: pacs.yaml
CORRUPTION:
  DATASET: pacs_guitar
