"""What tuning tries for each method. Trial 1 is the config as it stands.

Where the data is corrupted, trial 2 adds what helps most methods there. The rest vary about that.
"""

from dataclasses import replace
from typing import Any

from scipy.stats import qmc
from yacs.config import CfgNode

from cuplot_plugin.base.options import Option
from cuplot_plugin.config.build import unused_keys
from cuplot_plugin.config.load import value_of
from cuplot_plugin.config.own_keys import method_keys
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_class
from cuplot_plugin.data.sets.registry import data_set_class

_RATE_RANGE = 10  # OPTIM.LR is drawn from this many times less to this many times more
# The same for every method that takes steps. Trial 2 has the first value of each.
_SHARED: dict[str, list[float]] = {
    "OPTIM.BETA": [0.0],
    "LAYERS.FILTER_LR": [0.5, 0.25, 0.1],
    "LAYERS.EARLY_LR": [1e-3, 3e-4, 3e-3],
}


def trials(cfg: CfgNode, budget: int, held: set[str]) -> list[dict[str, Any]]:
    """Up to `budget` different settings; a larger budget adds to a smaller. `held` keys stay."""
    specs, held = method_keys(cfg.MODEL.ADAPTATION), {*held, *unused_keys(cfg)}
    held |= traits_of(method_class(cfg.MODEL.ADAPTATION)).fixed.keys()
    free = {key: spec for key, spec in specs.items() if key not in held}
    rate = ["OPTIM.LR"] * ("OPTIM.LR" in free)
    corrupted = data_set_class(cfg.CORRUPTION.DATASET).graded
    shared = {key: values for key, values in _SHARED.items() if corrupted and key in free}
    own = {key: spec for key, spec in free.items() if spec.search}
    found = [{key: value_of(cfg, key) for key in (*rate, *shared, *own)}]
    candidates = [found[0] | {key: values[0] for key, values in shared.items()}]
    axes = {key: replace(specs[key], search=values) for key, values in shared.items()} | own
    axes = dict(sorted(axes.items(), key=lambda item: len(item[1].search) == 1))
    # Halton's points fill the space evenly at any count. The first two are a corner and the centre.
    for point in qmc.Halton(1 + len(axes), scramble=False).random(50 * budget)[2:]:
        trial = {key: _rounded(cfg.OPTIM.LR * _RATE_RANGE ** (2 * point[0] - 1)) for key in rate}
        for (key, spec), share in zip(axes.items(), point[1:], strict=True):
            trial[key] = spec.parse(key, _drawn(spec, share))
        candidates.append(trial)
    for trial in candidates:
        if len(found) < budget and trial not in found:
            found.append(trial)
    return found


def _drawn(spec: Option, share: float) -> Any:
    """`share` of the way along the values, or along the range: by ratio, if that is above 0."""
    if isinstance(spec.search, list):
        return spec.search[int(share * len(spec.search))]
    least, most = sorted(spec.search)
    value = least * (most / least) ** share if least > 0 else least + (most - least) * share
    if isinstance(spec.default, int):
        return round(value)
    # Two digits, which in a narrow range, such as a momentum's, count from its start.
    value = _rounded(value) if 0 < 2 * least < most else least + _rounded(value - least)
    return min(float(f"{value:.10g}"), most) if value >= least else least


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
