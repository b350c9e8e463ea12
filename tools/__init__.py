"""Scripts that generate files of this repository. `make` runs them, and they are not installed."""
