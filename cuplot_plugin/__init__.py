"""Test-time adaptation of image classifiers, with CUPLOT's curriculum pseudo-labelling.

The names in `__all__` are public, as are `cli.main`, `host.register`, and those in `blocks` and in
`benchmark`. All other modules may change in any release. To see how a method works, start with
`core/__init__.py`.

The source uses three terms throughout. The *host* is the benchmark code of RMT and ROID, which our
methods plug into. A config *node* is a group of keys, such as OPTIM. To *hook* a method is to give
it CUPLOT's curriculum with `with_curriculum`, which has nothing to do with PyTorch's hooks.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from cuplot_plugin.version import __version__ as __version__

if TYPE_CHECKING:
    from cuplot_plugin import blocks
    from cuplot_plugin.adapting import adapt
    from cuplot_plugin.base.options import Options, option
    from cuplot_plugin.core.adapter import Adapter
    from cuplot_plugin.core.method import Method
    from cuplot_plugin.core.registry import register_method
    from cuplot_plugin.curriculum.stage import Stage
    from cuplot_plugin.curriculum.stages import stages
    from cuplot_plugin.data.sets.image_set import ImageSet, register_data_set
    from cuplot_plugin.gradients.distance import gradient_distance
    from cuplot_plugin.hook import with_curriculum

__all__ = [
    "Adapter",
    "ImageSet",
    "Method",
    "Options",
    "Stage",
    "adapt",
    "blocks",
    "gradient_distance",
    "option",
    "register_data_set",
    "register_method",
    "stages",
    "with_curriculum",
]

# Each name is imported on first use, so that the command line starts without torch.
_MODULES = {
    "Adapter": "core.adapter",
    "ImageSet": "data.sets.image_set",
    "Method": "core.method",
    "Options": "base.options",
    "Stage": "curriculum.stage",
    "adapt": "adapting",
    "gradient_distance": "gradients.distance",
    "option": "base.options",
    "register_data_set": "data.sets.image_set",
    "register_method": "core.registry",
    "stages": "curriculum.stages",
    "with_curriculum": "hook",
}


def __getattr__(name: str) -> object:
    if name in ("benchmark", "blocks"):
        return _import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
