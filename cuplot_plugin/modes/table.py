"""Every mode."""

from cuplot_plugin.modes.flip import FlipAverage
from cuplot_plugin.modes.mode import Mode
from cuplot_plugin.modes.robust import Robust
from cuplot_plugin.modes.window import Window

MODES: tuple[type[Mode], ...] = (Robust, FlipAverage, Window)
