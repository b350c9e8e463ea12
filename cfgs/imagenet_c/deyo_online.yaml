_BASE_: _online.yaml
MODEL:
  ADAPTATION: deyo
OPTIM:
  METHOD: SGD
  LR: 2e-3 # DeYO's rule for a ViT: 1e-3 for each 64 images
