"""ROID (Marsden et al., 2024): weighted self-training, decay to the source, and a class prior."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks import LazyBuffer, compute_logits, frozen_copies, symmetric_cross_entropy
from cuplot_plugin.blocks.losses import entropy
from cuplot_plugin.blocks.views import augment_checked_pixels, check_pixels
from cuplot_plugin.blocks.wrappers import LogitSum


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

    _full_size: Tensor  # The largest batch so far. A short last batch counts for less.

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._average = LazyBuffer(device_of(self.model))  # (c,): the running mean prediction
        self._anchor = frozen_copies(self.get_updater().adapted)  # These stay the source's weights.
        self.register_buffer("_full_size", torch.tensor(0))

    def begin_batch(self, images: Tensor) -> None:
        if self.options.use_consistency:
            check_pixels(images, "ROID")
        self._full_size.clamp_(min=len(images))
        self._mean_probs: Tensor | None = None

    def loss_calculation(self, stage: Stage) -> Tensor:
        logits = at_least_float32(stage.logits)
        if not self._average.is_set:
            self._average.value = logits.new_full(logits.shape[1:], 1 / logits.shape[1])
        self._mean_probs = logits.detach().softmax(1).mean(0)
        kept, weights = self._select(logits.detach(), stage.admitted)
        probs = logits[kept].softmax(1).clamp(max=0.99)
        losses = -(probs * (probs / (1 - probs) + 1e-5).log()).sum(1)  # The soft likelihood ratio.
        if self.options.use_consistency:
            # Only the kept samples are forwarded, so they have batch statistics of their own.
            view = augment_checked_pixels(stage.images[kept], self.generator, mild=True)
            view_logits = at_least_float32(compute_logits(self.model, view))
            losses = losses + symmetric_cross_entropy(view_logits, logits[kept])
        admitted_share = len(stage.admitted) / len(logits)
        return (weights * losses).sum() / (int(self._full_size) * admitted_share)

    @torch.no_grad()
    def end_batch(self) -> None:
        if self._mean_probs is not None:
            self._average.update_average(self._mean_probs, self.options.momentum_probs)
        self.decay_to_source(list(self.get_updater().adapted), list(self._anchor))

    def decay_to_source(self, weights: list[Tensor], source: list[Tensor]) -> None:
        """Move the weights towards the source's, which the paper calls weight ensembling."""
        torch._foreach_lerp_(weights, source, 1 - self.options.momentum_src)

    def predict_from_stage(self, stage: Stage) -> Tensor:
        return self._correct_prior(stage.logits.detach())

    def predict_as_is(self, images: Tensor) -> Tensor:
        return self._correct_prior(super().predict_as_is(images))

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        """Fix the prior at that of the images, or else at the running mean prediction."""
        if not self.options.use_prior_correction or (images is None and not self._average.is_set):
            return self.model
        if images is None:
            return LogitSum(self.model, scale=_smooth(self._average.value, int(self._full_size)))
        prior = at_least_float32(compute_logits(self.model, images)).softmax(1).mean(0)
        return LogitSum(self.model, scale=_smooth(prior, int(self._full_size) or len(images)))

    def _select(self, logits: Tensor, admitted: Tensor) -> tuple[Tensor, Tensor]:
        """Return the indices of the samples to learn, and their weights."""
        if not self.options.use_weighting:
            return admitted, logits.new_ones(len(admitted))
        temperature = self.options.temperature
        weights, is_kept = _sample_weights(logits[admitted], self._average.value, temperature)
        return admitted[is_kept], weights[is_kept]

    def _correct_prior(self, logits: Tensor) -> Tensor:
        """Multiply by the batch's class prior. As released, this scales the logits themselves."""
        if not self.options.use_prior_correction:
            return logits
        logits = at_least_float32(logits)
        return logits * _smooth(logits.softmax(1).mean(0), len(logits))


def _sample_weights(
    logits: Tensor, mean_probs: Tensor, temperature: float
) -> tuple[Tensor, Tensor]:
    """Return the (n,) sample weights, and the (n,) mask of the samples to keep.

    A weight is high for a prediction that is both confident and unlike the (c,) `mean_probs`. The
    samples that are more unlike it than average are kept.
    """
    diversity = _min_max_scale(1 - F.cosine_similarity(mean_probs[None], logits.softmax(1)))
    certainty = _min_max_scale(-entropy(logits))
    return (diversity * certainty / temperature).exp(), diversity >= diversity.mean()


def _min_max_scale(values: Tensor) -> Tensor:
    """Scale the values to [0, 1]. If they are equal, as in a batch of one, all become 0."""
    return ((values - values.min()) / (values.max() - values.min())).nan_to_num(0)


def _smooth(prior: Tensor, batch_size: int) -> Tensor:
    smoothing = 1 / min(batch_size, len(prior)) / prior.max()
    return (prior + smoothing) / (1 + smoothing * len(prior))
