"""`cuplot check` says whether to adapt to a folder of unlabelled images, and how."""
