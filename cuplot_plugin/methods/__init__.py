"""One file per method, and the parts that they share. Private; importing it registers them."""

from cuplot_plugin.methods import (  # noqa: F401
    _cotta,
    _cuplot_teacher,
    _deyo,
    _eata,
    _norm_test,
    _pl,
    _program,
    _rmt,
    _roid,
    _sar,
    _shot_im,
    _source,
    _t3a,
    _tast,
    _tast_bn,
    _tent,
    _tsd,
)
