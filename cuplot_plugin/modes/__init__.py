"""Stream modes, which go round any method and choose the samples that it predicts and learns.

To add one, write a subclass of `Mode` in a file here, and list it in `_MODES`.
"""

from collections.abc import Mapping

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import Options, values_by_key
from cuplot_plugin.modes.flip import FlipAverage
from cuplot_plugin.modes.mode import MethodCalls, Mode
from cuplot_plugin.modes.robust import Robust
from cuplot_plugin.modes.window import SlidingWindow

__all__ = ["MODE_OPTIONS", "MethodCalls", "Mode", "select_mode"]

_MODES: tuple[type[Mode], ...] = (Robust, FlipAverage, SlidingWindow)
MODE_OPTIONS = tuple(mode.Options for mode in _MODES)


def select_mode(groups: Mapping[type[Options], Options]) -> Mode:
    """Build the mode that a method's options turn on. Two modes at once are refused."""
    values = values_by_key(groups.values())
    active = [m for m in _MODES if values[m.key] != m.Options.declared()[m.key][1].default]
    if not active:
        return Mode(options=None)
    mode, *others = active
    conflicts = [other.key for other in others] + [key for key in mode.excludes if values.get(key)]
    if conflicts:
        raise InputError(f"{mode.key} does not work with {conflicts[0]}. Unset one of the two.")
    return mode(groups[mode.Options])
