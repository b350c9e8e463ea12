"""Any method on tiny or class-sorted batches: predicting and learning are taken apart.

A large, varied batch is treated as ever. Others are predicted with lasting statistics, and the
method learns them only once enough samples have gathered, and only if their classes are varied.
"""

import math
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base import options
from cuplot_plugin.curriculum.batch import FiniteBatch
from cuplot_plugin.modes.mode import Inner, Mode
from cuplot_plugin.parts.lasting import LastingStatistics, class_shares, imbalance
from cuplot_plugin.parts.part import parts_in

_ENOUGH_ALONE = 64  # samples, for a batch's own statistics
_UNKNOWN = -(2.0**100)  # a difficulty. Not NaN, so that a state is always finite.


def _is_on(values: Any) -> bool:
    return bool(values.robust)


class Robust(Mode):
    class Options(options.Options):
        node = "ROBUST"

        robust: bool = options.option(
            False,
            "For tiny or class-sorted batches: predict with statistics that outlive a batch, and "
            "learn from varied samples only.",
            key="ROBUST.ENABLED",
        )
        memory: int = options.option(
            1000, "The images that the statistics are averaged over.", least=1, only_if=_is_on
        )
        caution: float = options.option(
            4.0,
            "How much of a layer's shift is put down to the predictions' imbalance.",
            least=0,
            only_if=_is_on,
        )
        gather: int = options.option(
            128, "The samples that are gathered before the method learns.", least=1, only_if=_is_on
        )
        most_imbalance: float = options.option(
            0.01,
            "Learn gathered samples only if their classes' Σ (p − 1/c)² is within this of chance.",
            least=0,
            only_if=_is_on,
        )

    key, stored_as = "ROBUST.ENABLED", "_robust"
    excludes, pools_samples = ("MODEL.EPISODIC",), True
    gathered: Tensor  # (fewer than `gather`, ...)
    predicted: Tensor  # their classes
    told: Tensor  # their difficulty

    def __init__(self, options: Any, device: torch.device) -> None:
        super().__init__(options, device)
        self.statistics = LastingStatistics(options.memory, options.caution, device)
        self.register_buffer("gathered", torch.empty(0, device=device))
        self.register_buffer("told", torch.empty(0, device=device))
        self.register_buffer("predicted", torch.empty(0, dtype=torch.long, device=device))

    def forward(self, method: Inner, batch: FiniteBatch) -> Tensor:
        logits, record = self._predict(method, batch.images, is_new=True), method.status.latest
        classes, is_large = logits.shape[1], len(logits) >= _ENOUGH_ALONE
        if is_large and not len(self.gathered) and self._is_varied(logits.argmax(1), classes):
            return method.learn(batch.images, batch.difficulty)  # its own statistics do not lag
        if not method.learns:
            return logits
        images, predicted, told = self._gather(batch, logits.argmax(1))
        if len(self.gathered):
            return logits
        if not self._is_varied(predicted, classes):
            record.too_uneven = len(images)
            for part in parts_in(method.networks):  # a stale filter may be what skews predictions
                part.end_batch()
            return logits
        known = told != _UNKNOWN
        method.learn(method.laid_out(images), told.where(known, math.nan) if known.any() else None)
        if len(images) != len(logits):
            record.admissions = []  # their rows are not the batch's
        if method.status.predicts == "after":
            return self._predict(method, batch.images, is_new=False)
        return logits

    def at_rest(self, networks: nn.Module) -> AbstractContextManager[None]:
        return self.statistics.in_use(networks, 0)

    def _predict(self, method: Inner, images: Tensor, is_new: bool) -> Tensor:
        statistics = self.statistics
        if not len(statistics.shares):  # the source's statistics give the first predictions
            with statistics.in_use(method.networks, 0):
                statistics.note(method.predict(images), 1)
        weight = statistics.weight_of(len(images)) if is_new else 0
        with statistics.in_use(method.networks, weight):
            logits = method.predict(images)
        statistics.note(logits, weight)
        return logits

    def _gather(self, batch: FiniteBatch, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """All the samples that wait, with their classes and difficulty. Enough are not kept."""
        images, difficulty = batch.images, batch.difficulty
        unknown = torch.full((len(images),), _UNKNOWN, device=images.device)
        told = unknown if difficulty is None else difficulty.nan_to_num(_UNKNOWN)
        if self.gathered.shape[1:] == images.shape[1:]:  # or the images have changed their size
            images = torch.cat([self.gathered.to(images), images])
            predicted, told = torch.cat([self.predicted, predicted]), torch.cat([self.told, told])
        kept = slice(None if len(images) < self.options.gather else 0)
        self.gathered, self.predicted, self.told = (
            rows[kept].clone() for rows in (images, predicted, told)
        )
        return images, predicted, told

    def _is_varied(self, predicted: Tensor, classes: int) -> bool:
        excess = imbalance(class_shares(predicted, classes)) - 1 / len(predicted)
        return bool(excess <= self.options.most_imbalance)
