"""Building a model from its name, and loading weights into it. `load.py` is the entry point."""
