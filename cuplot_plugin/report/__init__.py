"""Tables, plots and the submission bundle, made from stored records. This package is private."""
