"""Training source models, for `cuplot train`. `train.py` is the entry point."""
