"""Choosing the settings that tuning tries for a method."""

import itertools
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.stats import qmc
from yacs.config import CfgNode

from cuplot_plugin.base.options import Option
from cuplot_plugin.config.build import unused_keys
from cuplot_plugin.config.load import value_of
from cuplot_plugin.config.own_keys import method_keys
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_class

_LR_FACTOR = 10  # OPTIM.LR ranges from this many times less to this many times more.
_HYPERCUBE_SIZE = 7  # With the config itself, one hypercube fills the default budget.
_MAX_REPEATS = 200  # After so many settings in a row that were tried, no other is left.
# With --recipe, trial 2 has the first value of each of these keys, and later trials any.
_RECIPE = {
    "OPTIM.BETA": [0.0],
    "LAYERS.FILTER_LR": [0.5, 0.25, 0.1],
    "LAYERS.EARLY_LR": [1e-3, 3e-4, 3e-3],
}


def draw_trials(
    cfg: CfgNode, budget: int, held: Collection[str] = (), recipe: bool = False
) -> list[dict[str, Any]]:
    """Return up to `budget` different settings, of which the first is the config's own.

    The `held` keys are not varied. A larger budget begins with the trials of a smaller one.
    """
    method = cfg.MODEL.ADAPTATION
    held = {*held, *unused_keys(cfg), *traits_of(method_class(method)).fixed}
    specs = {key: spec for key, spec in method_keys(method).items() if key not in held}
    added = {key: values for key, values in _RECIPE.items() if recipe and key in specs}
    ranges: dict[str, Any] = {key: spec.search for key, spec in specs.items() if spec.search}
    if "OPTIM.LR" in specs:
        ranges = {"OPTIM.LR": (cfg.OPTIM.LR / _LR_FACTOR, cfg.OPTIM.LR * _LR_FACTOR)} | ranges
    axes = {key: replace(specs[key], search=search) for key, search in (ranges | added).items()}

    trials = [{key: value_of(cfg, key) for key in axes}]
    with_recipe = trials[0] | {key: values[0] for key, values in added.items()}
    if with_recipe not in trials:
        trials.append(with_recipe)
    points = (point for number in itertools.count() for point in _hypercube(len(axes), number))
    repeats = 0
    while axes and len(trials) < budget and repeats < _MAX_REPEATS:
        positions = zip(axes.items(), next(points), strict=True)
        trial = {key: spec.parse(key, _value_at(spec, at)) for (key, spec), at in positions}
        if trial in trials:
            repeats += 1
        else:
            trials.append(trial)
            repeats = 0
    return trials[:budget]


@cache
def _hypercube(dimensions: int, number: int) -> list[NDArray[np.float64]]:
    """Return the points of a Latin hypercube in the unit cube, in the order to try them.

    It has a point in each seventh of every axis, and SciPy pairs the axes so as to minimise the
    discrepancy. Halton's and Sobol's first few points would move in lockstep on some axes.
    """
    # The first hypercube has the middle of each seventh. Later ones must differ from that.
    sampler = qmc.LatinHypercube(
        dimensions, scramble=number > 0, optimization="random-cd", seed=number
    )
    left = list(sampler.random(_HYPERCUBE_SIZE))
    # A budget may end inside a hypercube, so the next point is always the one that is farthest
    # from those before it. The centre stands for the config's own setting.
    ordered = [np.full(dimensions, 0.5)]
    while left:
        ordered.append(left.pop(cdist(left, ordered).min(axis=1).argmax()))
    return ordered[1:]


def _value_at(spec: Option, position: float) -> Any:
    """Return the value at a position in [0, 1) of a list or range. One above 0 goes by ratio."""
    if isinstance(spec.search, list):
        return spec.search[int(position * len(spec.search))]
    low, high = sorted(spec.search)
    value = low * (high / low) ** position if low > 0 else low + (high - low) * position
    if isinstance(spec.default, int):
        return round(value)
    # Two digits are kept. In a narrow range, such as a momentum's, they count from its start.
    start = 0 if 0 < 2 * low < high else low
    rounded = start + float(f"{value - start:.2g}")
    return float(f"{min(max(rounded, low), high):.10g}")
