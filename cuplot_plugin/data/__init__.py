"""Data sets, corruptions and test streams. The package is private."""
