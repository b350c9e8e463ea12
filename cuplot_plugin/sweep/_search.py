"""What tuning tries for each method. Trial 1 is the config as it stands.

Where the data is corrupted, trial 2 adds what helps most methods there. The rest vary about that.
"""

from typing import Any

from scipy.stats import qmc
from yacs.config import CfgNode

from cuplot_plugin.config._build import method_keys
from cuplot_plugin.config._load import value_of
from cuplot_plugin.data.sets._catalogue import data_set_class
from cuplot_plugin.methods._staged import SUFFIX

_RATE_RANGE = 10  # OPTIM.LR is drawn from this many times less to this many times more
# The same for every method that takes steps. Trial 2 has the first value of each.
_SHARED: dict[str, tuple[Any, ...]] = {
    "OPTIM.BETA": (0.0,),
    "LAYERS.FILTER_LR": (0.5, 0.25, 0.1),
    "LAYERS.EARLY_LR": (1e-3, 3e-4, 3e-3),
}
_BANK = (1, 5, 20, 50, 100)
_NEIGHBOURS = {"TAST.BANK_SIZE": _BANK, "TAST.NEIGHBOURS": (1, 2, 4, 8)}
CHOICES: dict[str, dict[str, tuple[Any, ...]]] = {
    "pl": {"PL.THRESHOLD": (0.5, 0.7, 0.9, 0.95)},
    "t3a": {"T3A.BANK_SIZE": _BANK},
    "tast": _NEIGHBOURS,
    "tast_bn": _NEIGHBOURS,
    "tsd": {"TSD.BANK_SIZE": _BANK},
    "program": {"PROGRAM.ALPHA": (0.2, 0.5, 0.8), "PROGRAM.TEMPERATURE": (0.03, 0.1, 0.3)},
    "deyo": {"DEYO.MARGIN": (0.4, 0.5, 0.7), "DEYO.PLPD": (0.1, 0.2, 0.3)},
    "eata": {"EATA.D_MARGIN": (0.05, 0.1, 0.4, 0.8), "EATA.MARGIN_E0": (0.3, 0.4, 0.6)},
    "sar": {"EATA.MARGIN_E0": (0.3, 0.4, 0.6)},
    "cotta": {"COTTA.RST": (0.001, 0.01), "M_TEACHER.MOMENTUM": (0.99, 0.999)},
    "rmt": {"RMT.LAMBDA_CONT": (0.0, 0.1, 1.0), "M_TEACHER.MOMENTUM": (0.99, 0.999)},
    "roid": {"ROID.MOMENTUM_SRC": (0.98, 0.99, 0.998)},
    "cuplot": {"CUPLOT.LR_SCALE": (0.01, 0.03, 0.1, 0.3), "CUPLOT.HEAD_WEIGHT": (0.5, 0.75, 0.9)},
}


def trials(cfg: CfgNode, budget: int, held: set[str]) -> list[dict[str, Any]]:
    """Up to `budget` different settings; a larger budget adds to a smaller. `held` keys stay."""
    name = cfg.MODEL.ADAPTATION
    choices = {k: v for k, v in CHOICES.get(name.removesuffix(SUFFIX), {}).items() if k not in held}
    free = set(method_keys(name)) - held
    rate = ["OPTIM.LR"] * ("OPTIM.LR" in free)
    corrupted = data_set_class(cfg.CORRUPTION.DATASET).graded
    shared = {key: values for key, values in _SHARED.items() if corrupted and key in free}
    found = [{key: value_of(cfg, key) for key in (*rate, *shared, *choices)}]
    candidates = [found[0] | {key: values[0] for key, values in shared.items()}]
    choices = dict(sorted((shared | choices).items(), key=lambda item: len(item[1]) == 1))
    # Halton's points fill the space evenly at any count. The first two are a corner and the centre.
    for point in qmc.Halton(1 + len(choices), scramble=False).random(50 * budget)[2:]:
        trial = {
            key: float(f"{cfg.OPTIM.LR * _RATE_RANGE ** (2 * point[0] - 1):.2g}") for key in rate
        }
        for (key, values), share in zip(choices.items(), point[1:], strict=True):
            trial[key] = values[int(share * len(values))]
        candidates.append(trial)
    for trial in candidates:
        if len(found) < budget and trial not in found:
            found.append(trial)
    return found
