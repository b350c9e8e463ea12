"""EATA (Niu et al., 2022): the entropy of reliable, non-redundant samples, with a Fisher penalty.

Without source data there is no Fisher penalty, and the method is ETA.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks import LazyBuffer, compute_logits, hard_cross_entropy
from cuplot_plugin.blocks.selection import (
    ComeOptions,
    entropy_margin_option,
    entropy_or_come,
    max_entropy,
)
from cuplot_plugin.blocks.source_data import SourceData
from cuplot_plugin.gradients.slow_path import gradients_of
from cuplot_plugin.gradients.survey import survey


def _needs_source(setting: Callable[[str], float]) -> bool:
    """Return whether a run has the penalty. As in the host, it must name a number of images."""
    return setting("EATA.FISHER_ALPHA") > 0 and setting("SOURCE.NUM_SAMPLES") > 0


@register_method("eata")
class Eata(Method, repeats_whole=True, source=_needs_source, takes=[ComeOptions]):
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
        margin_e0: float = entropy_margin_option(search=[0.3, 0.4, 0.6])

    def __init__(self, model: nn.Module, source: object = None, **options: Any) -> None:
        super().__init__(model, **options)
        device = device_of(self.model)
        self._average = LazyBuffer(device)  # (c,): the mean prediction of the samples so far
        self._fisher, self._anchor = LazyBuffer(device), LazyBuffer(device)  # (P,) each
        if source is not None and self.options.fisher_alpha > 0:
            self._fisher.value = self._fisher_information(SourceData(source))
            self._anchor.value = _flatten(self.get_updater().adapted).detach()

    def begin_batch(self, images: Tensor) -> None:
        self._learned_probs: list[Tensor] = []

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        logits = at_least_float32(stage.logits[stage.admitted])
        margin = self.options.margin_e0 * max_entropy(logits)
        entropies = entropy_or_come(logits, self.setting("COME.ENABLED"))
        probs, is_kept = logits.detach().softmax(1), entropies < margin
        if self._average.is_set:
            is_kept &= F.cosine_similarity(self._average.value[None], probs) < self.options.d_margin
        if self.setting("CURRICULUM.CUMULATIVE"):  # This stage includes the earlier ones' samples.
            self._learned_probs.clear()
        self._learned_probs.append(probs[is_kept])
        entropies = entropies[is_kept]
        if not len(entropies):
            return None
        loss = (entropies / (entropies.detach() - margin).exp()).mean()
        if not self._fisher.is_set:
            return loss
        moved = _flatten(self.get_updater().adapted) - self._anchor.value
        return loss + self.options.fisher_alpha * (self._fisher.value * moved**2).sum()

    def end_batch(self) -> None:
        if sum(map(len, self._learned_probs)):
            self._average.update_average(torch.cat(self._learned_probs).mean(0), momentum=0.9)

    @torch.enable_grad()
    def _fisher_information(self, source: SourceData) -> Tensor:
        """Return the mean square of each batch's gradient. As released, it is not each sample's."""
        parameters, squares = self.get_updater().adapted, []
        for images, _ in source.one_pass(device_of(self.model)):
            survey(self.model, images)
            loss = hard_cross_entropy(compute_logits(self.model, images)).mean()
            squares.append(_flatten(gradients_of(self.model, loss, parameters)) ** 2)
        return torch.stack(squares).mean(0)


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Do as torch's `parameters_to_vector`, which refuses channels-last tensors."""
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
