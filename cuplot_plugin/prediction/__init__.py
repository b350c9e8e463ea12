"""`cuplot predict`: classes for a folder of unlabelled images. Private."""
