"""`cuplot check`: whether to adapt to a folder of unlabelled images, and how. Private."""
