# Your own images under corruptions: set DATA_DIR to the --out of `cuplot corrupt`, and the model.
_BASE_: ../folder/_base.yaml
CORRUPTION:
  DATASET: folder_c
  SEVERITY: [5]
