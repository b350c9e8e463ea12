"""What EATA, SAR and DeYO share: the margin for a reliable entropy, and the layers left alone."""

import math
import re
from dataclasses import dataclass

from torch import Tensor, nn

from cuplot_plugin._options import Options, option

# A ResNet's last stage; a ViT-B's last three blocks, and its final norm behind any wrappers.
_TOP_LAYERS = re.compile(r"layer4|blocks\.(9|10|11)|^((network|model|module|_orig_mod)\.)*norm$")


@dataclass(frozen=True)
class Margin(Options):
    node = "EATA"

    margin_e0: float = option(
        0.4, "E₀, × ln c: EATA's and SAR's entropy limit, and the zero of DeYO's weight.", least=0
    )

    def nats(self, logits: Tensor) -> float:
        return self.margin_e0 * math.log(logits.shape[1])


def freeze_top_layers(model: nn.Module) -> None:
    for name, layer in model.named_modules():
        if _TOP_LAYERS.search(name):
            layer.requires_grad_(False)
