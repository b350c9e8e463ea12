"""`cuplot train`: source models. Private."""
