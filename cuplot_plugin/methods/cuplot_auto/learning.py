"""Learning on top of a domain's closed-form corrections, with SHOT-IM's loss.

The statistics are fixed, so each sample's gradient is its own. Small batches add theirs up until
there are enough for a step, and no image is ever kept.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.modules import MASKED, at_least_float32, to_device
from cuplot_plugin.blocks.imbalance import chi_square
from cuplot_plugin.blocks.losses import detach_scale, entropy
from cuplot_plugin.blocks.state import CpuState, LazyModule
from cuplot_plugin.methods.cuplot_auto.trial import MAX_IMBALANCE
from cuplot_plugin.shift.alignment import average_into
from cuplot_plugin.shift.reference import Reference


class _ClassCounts(CpuState):
    counts: Tensor  # (c,): the weight of each predicted class since the last step.
    rate: Tensor  # The share of the learning rate that the last step had.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("counts", torch.empty(0))
        self.register_buffer("rate", torch.tensor(1.0))


class Learning(LazyModule):
    gradient: Tensor  # The sum since the last step, for the offsets and then the filter's gains.
    mean_probs: Tensor  # (c,): the mean prediction, over about one step's images.

    def __init__(self) -> None:
        super().__init__()
        self.classes = _ClassCounts()
        self.register_buffer("gradient", torch.empty(0))
        self.register_buffer("mean_probs", torch.empty(0))

    def clear(self) -> None:
        self.classes.counts, self.classes.rate = torch.empty(0), torch.tensor(1.0)
        self.gradient, self.mean_probs = self.gradient.new_empty(0), self.mean_probs.new_empty(0)

    @property
    def is_paused(self) -> bool:
        """Return whether the classes have been too uneven for a gradient to be worth its cost."""
        return not self.classes.rate

    @property
    def gathered(self) -> float:
        return float(self.classes.counts.sum())

    def losses(self, logits: Tensor, weights: Tensor, reference: Reference, enough: int) -> Tensor:
        """Return (n,) terms for confident predictions whose mix of classes is the reference's.

        Their part along the logits is removed, so they cannot fall by a change of temperature.
        """
        logits = detach_scale(at_least_float32(logits))
        probs = logits.softmax(1)
        if not len(self.mean_probs):
            self.mean_probs = torch.full_like(probs[0], 1 / probs.shape[1])
        average_into(self.mean_probs, probs.detach().mean(0), min(1, len(probs) / enough))
        excess = (self.mean_probs + 1e-5).log()
        if reference.is_measured:
            excess = excess - to_device(reference.class_frequencies, probs.device).log()
        return (entropy(logits) + (probs * excess).sum(1)) * to_device(weights, probs.device)

    def add_gradients(self, gradients: Sequence[Tensor]) -> None:
        flat = torch.cat([gradient.detach().flatten() for gradient in gradients])
        flat = flat.where(flat.isfinite().all(), 0)  # An overflow must not spoil the other batches.
        self.gradient = self.gradient + flat if len(self.gradient) else flat

    @torch.autocast("cpu", enabled=False)
    def count_classes(self, logits: Tensor, weights: Tensor) -> None:
        counts = weights @ F.one_hot(logits.argmax(1), logits.shape[1]).float()
        earlier = self.classes.counts
        self.classes.counts = earlier + counts if len(earlier) else counts

    def finish_step(self, logits: Tensor, reference: Reference) -> tuple[float, Tensor]:
        """Return the share of the learning rate to step with, and the mean gradient, if any.

        The loss assumes the reference's mix of classes, so the rate falls with any other mix.
        """
        is_allowed, count = ~(logits <= MASKED).all(0), self.gathered
        expected = reference.expected_frequencies(is_allowed)
        divergence = chi_square(self.classes.counts[is_allowed] / count, expected, count)
        rate = max(0, 1 - divergence / max(1, len(expected) - 1) / MAX_IMBALANCE)
        gradient, self.gradient = self.gradient / count, self.gradient.new_empty(0)
        self.classes.counts, self.classes.rate = torch.empty(0), torch.tensor(float(rate))
        return rate, gradient
