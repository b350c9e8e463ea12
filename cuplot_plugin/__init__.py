"""CUPLOT: curriculum pseudo-labelling for test-time adaptation.

The names in `__all__` are the public interface. They are imported on first use, so that the
command line starts without torch.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from cuplot_plugin._version import __version__ as __version__

if TYPE_CHECKING:
    from cuplot_plugin._hook import with_curriculum
    from cuplot_plugin.curriculum._loop import Stage
    from cuplot_plugin.curriculum._stages import stages
    from cuplot_plugin.gradients._distance import gradient_distance
    from cuplot_plugin.methods._method import Method
    from cuplot_plugin.methods._registry import adapt

__all__ = ["Method", "Stage", "adapt", "gradient_distance", "stages", "with_curriculum"]

_HOMES = {
    "Method": "methods._method",
    "Stage": "curriculum._loop",
    "adapt": "methods._registry",
    "gradient_distance": "gradients._distance",
    "stages": "curriculum._stages",
    "with_curriculum": "_hook",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
