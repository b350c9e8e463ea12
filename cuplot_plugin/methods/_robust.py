"""Any method on tiny or class-sorted batches: predicting and learning are taken apart.

A large, varied batch is treated as ever. Others are predicted with lasting statistics, and the
method learns them only once enough samples have gathered, and only if their classes are varied.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cuplot_plugin._options import Options, option
from cuplot_plugin.methods._lasting import LastingStatistics, class_shares, imbalance
from cuplot_plugin.methods._state import Growing

_ENOUGH_ALONE = 64  # samples, for a batch's own statistics
_UNKNOWN = -(2.0**100)  # a difficulty. Not NaN, so that a state is always finite.


@dataclass(frozen=True)
class RobustOptions(Options):
    node = "ROBUST"

    robust: bool = option(
        False,
        "For tiny or class-sorted batches: predict with statistics that outlive a batch, and learn "
        "from varied samples only.",
        key="ROBUST.ENABLED",
    )
    memory: int = option(1000, "The images that the statistics are averaged over.", least=1)
    caution: float = option(
        4.0, "How much of a layer's shift is put down to the predictions' imbalance.", least=0
    )
    gather: int = option(128, "The samples that are gathered before the method learns.", least=1)
    most_imbalance: float = option(
        0.01, "Learn them only if Σ (p − 1/c)² of their classes is within this of chance.", least=0
    )


class Robustness(Growing):
    gathered: Tensor  # (fewer than `gather`, ...)
    predicted: Tensor  # their classes
    told: Tensor  # their difficulty

    def __init__(self, options: RobustOptions, device: torch.device) -> None:
        super().__init__()
        self._options = options
        self.statistics = LastingStatistics(options.memory, options.caution, device)
        self.register_buffer("gathered", torch.empty(0, device=device))
        self.unlearned = 0  # samples: a count for the record, not state
        self.register_buffer("told", torch.empty(0, device=device))
        self.register_buffer("predicted", torch.empty(0, dtype=torch.long, device=device))

    def predict(self, networks: nn.Module, logits_of: Callable[[], Tensor], new: int) -> Tensor:
        """`new` is the number of samples, or 0 if they have been seen."""
        statistics = self.statistics
        if not len(statistics.shares):  # the source's statistics give the first predictions
            with statistics.in_use(networks, 0):
                statistics.note(logits_of(), 1)
        weight = statistics.weight_of(new) if new else 0
        with statistics.in_use(networks, weight):
            logits = logits_of()
        statistics.note(logits, weight)
        return logits

    def is_ordinary(self, logits: Tensor) -> bool:
        """Whether a batch is large and varied enough by itself, and no samples are waiting."""
        enough = len(logits) >= _ENOUGH_ALONE and not len(self.gathered)
        return enough and self._is_varied(logits.argmax(1), logits.shape[1])

    def gather(
        self, images: Tensor, logits: Tensor, difficulty: Tensor | None
    ) -> tuple[Tensor, Tensor | None] | None:
        """The samples to learn now and their difficulty, if there are any."""
        unknown = torch.full((len(images),), _UNKNOWN, device=images.device)
        told = unknown if difficulty is None else difficulty.nan_to_num(_UNKNOWN)
        predicted = logits.argmax(1)
        if self.gathered.shape[1:] == images.shape[1:]:  # or the images have changed their size
            images = torch.cat([self.gathered.to(images), images])
            predicted, told = torch.cat([self.predicted, predicted]), torch.cat([self.told, told])
        kept = slice(None if len(images) < self._options.gather else 0)
        self.gathered, self.predicted, self.told = (
            rows[kept].clone() for rows in (images, predicted, told)
        )
        if len(self.gathered):
            return None
        if not self._is_varied(predicted, logits.shape[1]):
            self.unlearned += len(images)
            return None
        known = told != _UNKNOWN
        return images, told.where(known, math.nan) if known.any() else None

    def _is_varied(self, predicted: Tensor, classes: int) -> bool:
        excess = imbalance(class_shares(predicted, classes)) - 1 / len(predicted)
        return bool(excess <= self._options.most_imbalance)
