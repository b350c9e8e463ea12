"""COME (Zhang et al., 2025), which replaces the entropy in the methods that minimise it."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from cuplot_plugin.base.losses import entropy, opinion_entropy
from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.base.options import Options, option


class Come(Options):
    node = "COME"

    come: bool = option(
        False,
        "Whether Tent, EATA, RDumb, SAR and DeYO use COME's entropy, in their filters too.",
        key="COME.ENABLED",
    )


def chosen_entropy(setting: Callable[[str], Any], logits: Tensor) -> Tensor:
    return opinion_entropy(at_least_float32(logits)) if setting("COME.ENABLED") else entropy(logits)
