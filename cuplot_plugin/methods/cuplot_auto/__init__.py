"""One set of settings for any model and stream: the agreement of gradients decides when to learn.

It is not the paper's method. docs/method.md has each decision, and the evidence for it.
"""

from cuplot_plugin.methods.cuplot_auto.method import CuplotAuto

__all__ = ["CuplotAuto"]
