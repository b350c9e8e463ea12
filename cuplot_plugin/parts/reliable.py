"""What EATA, SAR and DeYO share: the margin for a reliable entropy, and the layers left alone."""

import math
import re
from typing import Any

from torch import Tensor, nn

from cuplot_plugin.base.options import option

# A ResNet's last stage; a ViT-B's last three blocks, and its final norm behind any wrappers.
_TOP_LAYERS = re.compile(r"layer4|blocks\.(9|10|11)|^((network|model|module|_orig_mod)\.)*norm$")


def entropy_margin(**details: Any) -> float:
    """The option EATA.MARGIN_E0."""
    doc = "EATA's and SAR's entropy limit E₀, as a share of ln(classes). DeYO's weight uses it."
    return option(0.4, doc, least=0, key="EATA.MARGIN_E0", **details)


def in_nats(margin: float, logits: Tensor) -> float:
    return margin * math.log(logits.shape[1])


def freeze_top_layers(model: nn.Module) -> None:
    for name, layer in model.named_modules():
        if _TOP_LAYERS.search(name):
            layer.requires_grad_(False)
