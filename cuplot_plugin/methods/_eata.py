"""EATA (Niu et al., 2022): entropy of reliable, novel samples, held near the source's weights.

Without source data there is no Fisher term, and it is ETA.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin._losses import entropy, own_cross_entropy
from cuplot_plugin._modules import at_least_float32, logits_of
from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._method import Method
from cuplot_plugin.methods._registry import register
from cuplot_plugin.methods._reliable import Margin
from cuplot_plugin.methods._source_data import SourceData
from cuplot_plugin.methods._state import Late


@dataclass(frozen=True)
class EataOptions(Options):
    node = "EATA"

    fisher_alpha: float = option(2000.0, "β: the weight of the Fisher term. 0 gives ETA.", least=0)
    d_margin: float = option(
        0.05, "ε: keep predictions whose cosine with the average one is below this.", least=0
    )


@register("eata")
class Eata(Method):
    _option_groups = (*Method._option_groups, Margin, EataOptions)
    _takes_source = _repeats_whole = True

    def __init__(self, model: nn.Module, source: object = None, **options: Any) -> None:
        super().__init__(model, **options)
        self._own = self._group(EataOptions)
        self._average, self._fisher, self._anchor = (Late(self._device) for _ in range(3))
        if source is not None and self._own.fisher_alpha > 0:
            self._fisher.value = self._fisher_information(SourceData(source))
            self._anchor.value = _flat(self._updater.adapted).detach()

    def begin_batch(self, images: Tensor) -> None:
        self._kept: list[Tensor] = []  # the probabilities of the samples that were learned

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        logits = at_least_float32(stage.logits[stage.admitted])
        margin, entropies = self._group(Margin).nats(logits), entropy(logits)
        chances, kept = logits.detach().softmax(1), entropies < margin
        if self._average.is_set:
            kept &= F.cosine_similarity(self._average.value[None], chances) < self._own.d_margin
        earlier = [] if self._curriculum.cumulative else self._kept
        self._kept, entropies = [*earlier, chances[kept]], entropies[kept]
        if not len(entropies):
            return None
        loss = (entropies / (entropies.detach() - margin).exp()).mean()
        if not self._fisher.is_set:
            return loss
        moved = _flat(self._updater.adapted) - self._anchor.value
        return loss + self._own.fisher_alpha * (self._fisher.value * moved**2).sum()

    def end_batch(self) -> None:
        if sum(map(len, self._kept)):
            self._average.average_in(torch.cat(self._kept).mean(0), 0.9)

    @torch.enable_grad()
    def _fisher_information(self, source: SourceData) -> Tensor:
        """As released: the mean square of each batch's gradient, not of each sample's."""
        parameters, squares = self._updater.adapted, []
        for images, _ in source.one_pass(self._device):
            logits = logits_of(self.model, images)
            loss = own_cross_entropy(logits).mean()
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            squares.append(_flat(gradients) ** 2)
        return torch.stack(squares).mean(0)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    """As torch's parameters_to_vector, which refuses channels-last tensors."""
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
