"""T3A (Iwasawa and Matsuo, 2021): classify by the prototypes of confident test features."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Adapter, register_method
from cuplot_plugin.base.modules import device_of
from cuplot_plugin.parts.bank import BANK_SIZES, MemoryBank, bank_size


@register_method("t3a")
class T3a(Adapter, predicts="after"):
    class Options(cuplot_plugin.Options):
        bank_size: int = bank_size(search=BANK_SIZES)

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._bank = MemoryBank(self.options.bank_size, device_of(self.model))

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        logits, features = self._look(images)
        before = self._by_prototypes(features) if self.status().predicts == "before" else None
        self._bank.add(F.normalize(features), logits)
        return self._by_prototypes(features) if before is None else before

    def predict_as_is(self, images: Tensor) -> Tensor:
        return self._by_prototypes(self._look(images)[1])

    @torch.no_grad()
    def _look(self, images: Tensor) -> tuple[Tensor, Tensor]:
        head = self.head_for(images)
        logits, features = head.forward(images)
        self._bank.seed(head, features, logits, F.normalize)
        return logits, features

    def _by_prototypes(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return features @ F.normalize(self._bank.prototypes()).T
