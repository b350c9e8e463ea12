"""Selecting samples by their entropy, as EATA, SAR and DeYO do."""

import math
import re
from typing import Any

from torch import Tensor, nn

from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.base.options import Options, option
from cuplot_plugin.blocks.losses import come_entropy, entropy

# A ResNet's last stage; a ViT-B's last three blocks, and its final norm behind any wrappers.
_TOP_LAYERS = re.compile(r"layer4|blocks\.(9|10|11)|^((network|model|module|_orig_mod)\.)*norm$")


class ComeOptions(Options):
    """COME (Zhang et al., 2025) replaces the entropy in the methods that minimise it."""

    node = "COME"

    come: bool = option(
        False,
        "Whether Tent, EATA, RDumb, SAR and DeYO use COME's entropy, in their filters too.",
        key="COME.ENABLED",
    )


def entropy_or_come(logits: Tensor, use_come: bool) -> Tensor:
    """Return the (n,) entropies of the softmax, or else those of COME."""
    return come_entropy(at_least_float32(logits)) if use_come else entropy(logits)


def entropy_margin_option(**details: Any) -> float:
    """Declare the option EATA.MARGIN_E0, which several methods share."""
    doc = "EATA's and SAR's entropy limit E₀, as a share of ln(classes). DeYO's weight uses it."
    return option(0.4, doc, least=0, key="EATA.MARGIN_E0", **details)


def max_entropy(logits: Tensor) -> float:
    """Return ln(c), the entropy of a uniform prediction. Entropy margins are shares of it."""
    return math.log(logits.shape[1])


def freeze_top_layers(model: nn.Module) -> None:
    """Freeze the last layers of a ResNet or a ViT, as the released SAR and DeYO do."""
    for name, layer in model.named_modules():
        if _TOP_LAYERS.search(name):
            layer.requires_grad_(False)
