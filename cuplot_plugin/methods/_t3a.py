"""T3A (Iwasawa and Matsuo, 2021): classify by the prototypes of confident test features."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin._head import find_head, forward_with_features
from cuplot_plugin._options import Options, option
from cuplot_plugin.methods._bank import MemoryBank
from cuplot_plugin.methods._registry import register
from cuplot_plugin.methods._source import Source


@dataclass(frozen=True)
class T3aOptions(Options):
    node = "T3A"

    bank_size: int = option(100, "M: the entries that the bank keeps for each class.", least=1)


@register("t3a")
class T3a(Source):
    _option_groups = (*Source._option_groups, T3aOptions)

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._bank = MemoryBank(self._group(T3aOptions).bank_size, self._device)
        self._head: str | None = None

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        logits, features = self._look(images)
        before = self._by_prototypes(features) if self._timing == "before" else None
        self._bank.add(F.normalize(features), logits)
        return self._by_prototypes(features) if before is None else before

    @property
    def _timing(self) -> str:
        return self._protocol.predict or "after"

    def _predict(self, images: Tensor) -> Tensor:
        return self._by_prototypes(self._look(images)[1])

    @torch.no_grad()
    def _look(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self._head is None:
            self._head = find_head(self.model, images)
        logits, features = forward_with_features(self.model, self._head, images)
        self._bank.seed(self.model.get_submodule(self._head), features, logits, F.normalize)
        return logits, features

    def _by_prototypes(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return features @ F.normalize(self._bank.prototypes()).T
