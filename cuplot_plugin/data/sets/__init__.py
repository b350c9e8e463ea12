"""The data sets, with one file for each layout on disk. `registry` finds them by name."""
