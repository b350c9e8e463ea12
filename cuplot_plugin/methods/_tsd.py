"""TSD (Wang et al., 2023), as released: align each feature's prototype scores with its prediction.

The released code differs from its paper. Its norms are L1, its target has had softmax twice, and
its local clustering term has the weight 0, so it is left out here and the head gets no gradient.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin._losses import cross_entropy, entropy
from cuplot_plugin._modules import at_least_float32
from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._bank import MemoryBank
from cuplot_plugin.methods._extractor import ExtractorMethod
from cuplot_plugin.methods._registry import register


@dataclass(frozen=True)
class TsdOptions(Options):
    node = "TSD"

    bank_size: int = option(100, "M: the entries that the bank keeps for each class.", least=1)


@register("tsd")
class Tsd(ExtractorMethod):
    _option_groups = (*ExtractorMethod._option_groups, TsdOptions)
    _defaults: ClassVar[dict[str, Any]] = {"optim_lr": 1e-4}

    def _add_parts(self) -> None:
        self._bank = MemoryBank(self._group(TsdOptions).bank_size, self._device)

    def loss_calculation(self, stage: Stage) -> Tensor:
        assert stage.features is not None
        features, logits = stage.features, at_least_float32(stage.logits.detach())
        with torch.autocast(features.device.type, enabled=False):  # the scores are about 1 / r
            self._bank.seed(self._head_layer, features, logits, F.normalize)
            self._bank.add(F.normalize(features[stage.new]), logits[stage.new])
            prototypes = F.normalize(self._bank.prototypes(), p=1)
            scores = F.normalize(features[stage.admitted], p=1) @ prototypes.T
            target = logits[stage.admitted].softmax(1)
            return (cross_entropy(target, scores) - entropy(scores)).mean()  # KL(scores ‖ target)
