"""TSD (Wang et al., 2023), as released: align each feature's prototype scores with its prediction.

The released code differs from its paper. Its norms are L1, and its target has had softmax twice.
Its local clustering term has the weight 0, so it is left out here and the head gets no gradient.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

import cuplot_plugin
from cuplot_plugin import Method, Stage, register_method
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks import cross_entropy, entropy
from cuplot_plugin.blocks.bank import BANK_SIZES, MemoryBank, bank_size_option


@register_method("tsd")
class Tsd(Method, defaults={"optim_lr": 1e-4}):
    class Options(cuplot_plugin.Options):
        bank_size: int = bank_size_option(search=BANK_SIZES)

    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()

    def make_parts(self) -> None:
        self._bank = MemoryBank(self.options.bank_size, device_of(self.model))

    def begin_batch(self, images: Tensor) -> None:
        self.head_for(images).freeze()

    def loss_calculation(self, stage: Stage) -> Tensor:
        features, logits = stage.features, at_least_float32(stage.logits.detach())
        # The scores are about 1 / r for r features, which is too fine for half precision.
        with torch.autocast(features.device.type, enabled=False):
            self._bank.seed(self.head_for(stage.images), features, logits, F.normalize)
            self._bank.add(F.normalize(features[stage.new]), logits[stage.new])
            prototypes = F.normalize(self._bank.prototypes(), p=1)
            scores = F.normalize(features[stage.admitted], p=1) @ prototypes.T
            target = logits[stage.admitted].softmax(1)
            return (cross_entropy(target, scores) - entropy(scores)).mean()  # KL(scores ‖ target)
