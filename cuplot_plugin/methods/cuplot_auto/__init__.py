"""The default method: one set of settings for any model and stream.

It is not the paper's method. docs/default.md has its pseudocode, and the reason for each step.
"""

from cuplot_plugin.methods.cuplot_auto.method import CuplotAuto

__all__ = ["CuplotAuto"]
