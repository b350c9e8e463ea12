"""One file per method, and the parts that they share. Private; importing it registers them."""

from cuplot_plugin.methods import _cuplot_teacher, _deyo, _norm_test, _shot_im, _source, _tent  # noqa: F401
