"""Making any method safe on tiny or class-sorted batches, by separating prediction from learning.

A large batch of varied classes goes to the method as usual. Any other is predicted with running
statistics, and gathered. The method learns the gathered samples once there are enough of them, and
only if their predicted classes are balanced.
"""

import math
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base import options
from cuplot_plugin.base.status import BatchResult
from cuplot_plugin.blocks.imbalance import class_frequencies, class_imbalance
from cuplot_plugin.blocks.input_filter import input_filters
from cuplot_plugin.blocks.state import SampleBuffer
from cuplot_plugin.curriculum.batch import FiniteBatch
from cuplot_plugin.modes.mode import MethodCalls, Mode
from cuplot_plugin.modes.running_statistics import RunningStatistics

_LARGE_BATCH = 64  # So many samples have sound statistics of their own.
_UNKNOWN_DIFFICULTY = -(2.0**100)  # This stands for NaN, so that a saved state is always finite.


def _is_enabled(values: Any) -> bool:
    return bool(values.robust)


class Robust(Mode):
    class Options(options.Options):
        node = "ROBUST"

        robust: bool = options.option(
            False,
            "For tiny or class-sorted batches: predict with running statistics, and learn from "
            "varied samples only.",
            key="ROBUST.ENABLED",
        )
        memory: int = options.option(
            1000, "The images that the statistics are averaged over.", least=1, only_if=_is_enabled
        )
        caution: float = options.option(
            4.0,
            "How much of a layer's shift is put down to the predictions' imbalance.",
            least=0,
            only_if=_is_enabled,
        )
        gather: int = options.option(
            128,
            "The samples that are gathered before the method learns.",
            least=1,
            only_if=_is_enabled,
        )
        most_imbalance: float = options.option(
            0.01,
            "Learn gathered samples only if their classes' Σ (p − 1/c)² is within this of chance.",
            least=0,
            only_if=_is_enabled,
        )

    key, excludes, pools_samples = "ROBUST.ENABLED", ("MODEL.EPISODIC",), True

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.statistics = RunningStatistics(options.memory, options.caution)
        self.images, self.predicted, self.difficulty = (SampleBuffer() for _ in range(3))

    def forward(self, method: MethodCalls, batch: FiniteBatch) -> BatchResult:
        logits = self._predict(method, batch.images, update_statistics=True)
        classes, is_large = logits.shape[1], len(logits) >= _LARGE_BATCH
        if is_large and not len(self.images) and self._is_balanced(logits.argmax(1), classes):
            return method.adapt(batch.images, batch.difficulty)  # Its own statistics do not lag.
        if not method.learns:
            return BatchResult(logits)
        self._gather(batch, logits.argmax(1))
        if len(self.images) < self.options.gather:
            return BatchResult(logits)

        images, predicted, difficulty = self._take_gathered()
        if not self._is_balanced(predicted, classes):
            for input_filter in input_filters(method.networks):
                input_filter.decay()  # A stale filter may be what causes the imbalance.
            return BatchResult(logits, too_imbalanced=len(images))
        result = method.adapt(method.to_memory_format(images), difficulty)
        if len(images) != len(logits):  # The admissions then refer to other rows than the batch's.
            result = replace(result, admissions=())
        if method.predicts_after:
            logits = self._predict(method, batch.images, update_statistics=False)
        return replace(result, logits=logits)

    def frozen(self, networks: nn.Module) -> AbstractContextManager[None]:
        return self.statistics.in_use(networks, batch_weight=0)

    def _predict(self, method: MethodCalls, images: Tensor, update_statistics: bool) -> Tensor:
        statistics = self.statistics
        if not len(statistics.class_frequencies):  # The source's statistics give a first estimate.
            with self.frozen(method.networks):
                statistics.update_frequencies(method.predict(images), batch_weight=1)
        batch_weight = statistics.count_batch(len(images)) if update_statistics else 0
        with statistics.in_use(method.networks, batch_weight):
            logits = method.predict(images)
        statistics.update_frequencies(logits, batch_weight)
        return logits

    def _gather(self, batch: FiniteBatch, predicted: Tensor) -> None:
        if not self.images.matches(batch.images):  # Images of a new size start afresh.
            self.predicted.clear()
            self.difficulty.clear()
        difficulty = batch.difficulty
        if difficulty is None:
            difficulty = torch.full((len(predicted),), math.nan, device=predicted.device)
        self.images.append(batch.images)
        self.predicted.append(predicted)
        self.difficulty.append(difficulty.nan_to_num(_UNKNOWN_DIFFICULTY))

    def _take_gathered(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """Empty the buffers. Return their images, predicted classes and any known difficulty."""
        buffers = self.images, self.predicted, self.difficulty
        images, predicted, difficulty = (buffer.latest() for buffer in buffers)
        for buffer in buffers:
            buffer.clear()
        is_known = difficulty != _UNKNOWN_DIFFICULTY
        return images, predicted, difficulty.where(is_known, math.nan) if is_known.any() else None

    def _is_balanced(self, predicted: Tensor, classes: int) -> bool:
        by_chance = 1 / len(predicted)
        excess = class_imbalance(class_frequencies(predicted, classes)) - by_chance
        return bool(excess <= self.options.most_imbalance)
