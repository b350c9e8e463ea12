"""EATA (Niu et al., 2022): entropy of reliable, novel samples, held near the source's weights.

Without source data there is no Fisher term, and it is ETA.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.losses import own_cross_entropy
from cuplot_plugin.base.modules import at_least_float32, compute_logits, device_of
from cuplot_plugin.gradients.survey import gradients_of, survey
from cuplot_plugin.parts.come import Come, chosen_entropy
from cuplot_plugin.parts.reliable import entropy_margin, in_nats
from cuplot_plugin.parts.source_data import SourceData
from cuplot_plugin.parts.state import Late


def _has_fisher_term(setting: Callable[[str], float]) -> bool:
    """In a run. As in the host, it must be told a number of source images."""
    return min(setting("EATA.FISHER_ALPHA"), setting("SOURCE.NUM_SAMPLES")) > 0


@register_method("eata")
class Eata(Method, repeats_whole=True, source=_has_fisher_term, takes=[Come]):
    class Options(cuplot_plugin.Options):
        fisher_alpha: float = option(
            2000.0, "β: the weight of the Fisher term. 0 gives ETA.", least=0
        )
        d_margin: float = option(
            0.05,
            "ε: keep predictions whose cosine with the average one is below this.",
            least=0,
            search=[0.05, 0.1, 0.4, 0.8],
        )
        margin_e0: float = entropy_margin(search=[0.3, 0.4, 0.6])

    def __init__(self, model: nn.Module, source: object = None, **options: Any) -> None:
        super().__init__(model, **options)
        self._average, self._fisher, self._anchor = (Late(device_of(self.model)) for _ in range(3))
        if source is not None and self.options.fisher_alpha > 0:
            self._fisher.value = self._fisher_information(SourceData(source))
            self._anchor.value = _flat(self.get_updater().adapted).detach()

    def begin_batch(self, images: Tensor) -> None:
        self._kept: list[Tensor] = []  # the probabilities of the samples that were learned

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        logits = at_least_float32(stage.logits[stage.admitted])
        margin = in_nats(self.options.margin_e0, logits)
        entropies = chosen_entropy(self.setting, logits)
        chances, kept = logits.detach().softmax(1), entropies < margin
        if self._average.is_set:
            kept &= F.cosine_similarity(self._average.value[None], chances) < self.options.d_margin
        earlier = [] if self.setting("CURRICULUM.CUMULATIVE") else self._kept
        self._kept, entropies = [*earlier, chances[kept]], entropies[kept]
        if not len(entropies):
            return None
        loss = (entropies / (entropies.detach() - margin).exp()).mean()
        if not self._fisher.is_set:
            return loss
        moved = _flat(self.get_updater().adapted) - self._anchor.value
        return loss + self.options.fisher_alpha * (self._fisher.value * moved**2).sum()

    def end_batch(self) -> None:
        if sum(map(len, self._kept)):
            self._average.average_in(torch.cat(self._kept).mean(0), 0.9)

    @torch.enable_grad()
    def _fisher_information(self, source: SourceData) -> Tensor:
        """As released: the mean square of each batch's gradient, not of each sample's."""
        parameters, squares = self.get_updater().adapted, []
        for images, _ in source.one_pass(device_of(self.model)):
            survey(self.model, images)
            logits = compute_logits(self.model, images)
            gradients = gradients_of(self.model, own_cross_entropy(logits).mean(), parameters)
            squares.append(_flat(gradients) ** 2)
        return torch.stack(squares).mean(0)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    """As torch's parameters_to_vector, which refuses channels-last tensors."""
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
