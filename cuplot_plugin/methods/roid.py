"""ROID (Marsden et al., 2024): weighted self-training, a pull to the source, and a class prior."""

from typing import Any

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.losses import symmetric_cross_entropy
from cuplot_plugin.base.modules import at_least_float32, compute_logits, device_of
from cuplot_plugin.parts.augment import augment, check_pixels
from cuplot_plugin.parts.plain import Summed
from cuplot_plugin.parts.state import Late, frozen_copies
from cuplot_plugin.parts.weights import sample_weights


@register_method("roid")
class Roid(Method, repeats_whole=True):
    class Options(cuplot_plugin.Options):
        use_weighting: bool = option(True, "Weight samples by certainty and diversity.")
        use_prior_correction: bool = option(True, "Scale the logits by the batch's class prior.")
        use_consistency: bool = option(True, "Learn an augmented view too.")
        momentum_src: float = option(
            0.99,
            "The weights keep this share; the rest is the source's.",
            least=0,
            most=1,
            search=[0.98, 0.99, 0.998],
        )
        momentum_probs: float = option(
            0.9,
            "The momentum of the average prediction.",
            least=0,
            most=1,
            only_if=lambda o: o.use_weighting,
        )
        temperature: float = option(
            1 / 3,
            "The temperature of the samples' weights.",
            above=0,
            only_if=lambda o: o.use_weighting,
        )

    _full_size: Tensor  # of a batch: the largest so far. A short last batch counts for less.

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._average = Late(device_of(self.model))
        self._anchor = frozen_copies(self.get_updater().adapted)
        self.register_buffer("_full_size", torch.tensor(0))

    def begin_batch(self, images: Tensor) -> None:
        if self.options.use_consistency:
            check_pixels(images, "ROID")
        self._full_size.clamp_(min=len(images))
        self._mean_chances: Tensor | None = None

    def loss_calculation(self, stage: Stage) -> Tensor:
        logits = at_least_float32(stage.logits)
        if not self._average.is_set:
            self._average.value = logits.new_full(logits.shape[1:], 1 / logits.shape[1])
        self._mean_chances = logits.detach().softmax(1).mean(0)
        kept, weights = self._weigh(logits.detach(), stage.admitted)
        capped = logits[kept].softmax(1).clamp(max=0.99)
        losses = -(capped * (capped / (1 - capped) + 1e-5).log()).sum(1)  # soft likelihood ratio
        if self.options.use_consistency:  # the kept alone, so with batch statistics of their own
            view = compute_logits(
                self.model, augment(stage.images[kept], self.generator, mild=True)
            )
            losses = losses + symmetric_cross_entropy(at_least_float32(view), logits[kept])
        share = len(stage.admitted) / len(logits)
        return (weights * losses).sum() / (int(self._full_size) * share)

    @torch.no_grad()
    def end_batch(self) -> None:
        if self._mean_chances is not None:
            self._average.average_in(self._mean_chances, self.options.momentum_probs)
        self.pull([*self.get_updater().adapted], [*self._anchor])

    def pull(self, weights: list[Tensor], source: list[Tensor]) -> None:
        torch._foreach_lerp_(weights, source, 1 - self.options.momentum_src)

    def _weigh(self, logits: Tensor, admitted: Tensor) -> tuple[Tensor, Tensor]:
        """The samples that are more unlike the average prediction than most, and their weights."""
        if not self.options.use_weighting:
            return admitted, logits.new_ones(len(admitted))
        usual, temperature = self._average.value, self.options.temperature
        weights, kept = sample_weights(logits[admitted], usual, temperature)
        return admitted[kept], weights[kept]

    def predict_from_stage(self, stage: Stage) -> Tensor:
        return self._with_prior(stage.logits.detach())

    def predict_as_is(self, images: Tensor) -> Tensor:
        return self._with_prior(super().predict_as_is(images))

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        """The prior is that of the images, or else the running mean of the predictions."""
        if not self.options.use_prior_correction or (images is None and not self._average.is_set):
            return self.model
        if images is None:
            return Summed(self.model, scale=_smoothed(self._average.value, int(self._full_size)))
        prior = at_least_float32(compute_logits(self.model, images)).softmax(1).mean(0)
        return Summed(self.model, scale=_smoothed(prior, int(self._full_size) or len(images)))

    def _with_prior(self, logits: Tensor) -> Tensor:
        """As released, it scales the logits and not the probabilities."""
        if not self.options.use_prior_correction:
            return logits
        logits = at_least_float32(logits)
        return logits * _smoothed(logits.softmax(1).mean(0), len(logits))


def _smoothed(prior: Tensor, batch_size: int) -> Tensor:
    smoothing = 1 / min(batch_size, len(prior)) / prior.max()
    return (prior + smoothing) / (1 + smoothing * len(prior))
