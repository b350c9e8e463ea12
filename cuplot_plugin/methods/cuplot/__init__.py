"""CUPLOT, the paper's method. Read `method.py` first."""

from cuplot_plugin.methods.cuplot.method import Cuplot

__all__ = ["Cuplot"]
