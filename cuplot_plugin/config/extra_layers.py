"""Naming restoration, the input filter and the early convolutions, which any method may be given.

They can be worth more than the choice of method, so a result that has them never goes by its
method's name alone.
"""

from collections.abc import Mapping
from typing import Any

from cuplot_plugin.base.registry import METHODS
from cuplot_plugin.core.adapter import traits_of

# For each key that turns a layer on: its short name, and what that name means.
EXTRA_LAYERS = {
    "TEST.RESTORE": ("restoration", "each image's spectrum is restored before the method gets it"),
    "LAYERS.FILTER_LR": ("filter", "a filter in front of the model is also trained"),
    "LAYERS.EARLY_LR": ("early convs", "the model's first convolutions are also trained"),
}


def extra_layer_keys(settings: Mapping[str, Any]) -> list[str]:
    """Return the keys of the extra layers that a run trains, given the settings that it reads."""
    shipped = METHODS.shipped.get(settings["MODEL.ADAPTATION"])
    overruled = [*traits_of(shipped).fixed] if shipped else []
    if shipped and traits_of(shipped).restores:
        overruled.append("TEST.RESTORE")
    return [key for key in EXTRA_LAYERS if settings.get(key) and key not in overruled]


def with_extra_layers(name: str, settings: Mapping[str, Any]) -> str:
    """Return `name` followed by the run's extra layers, as in `tent + filter + early convs`."""
    return " + ".join([name, *(EXTRA_LAYERS[key][0] for key in extra_layer_keys(settings))])
