"""Running BatchNorm statistics of a stream, which follow a shift but not a class imbalance.

They are those of `shift/alignment.py`, over the latest images of one stream and not of a domain.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import device_of
from cuplot_plugin.blocks.batch_norm import (
    BatchNormCall,
    layers_switched_to_batch_statistics,
)
from cuplot_plugin.blocks.imbalance import class_frequencies, class_imbalance
from cuplot_plugin.blocks.state import LazyModule
from cuplot_plugin.shift import alignment


class RunningStatistics(LazyModule):
    moments: Tensor  # (4, all layers' channels): the running means of `image_moments`.
    class_frequencies: Tensor  # (c,): the running frequencies of the predicted classes.
    seen: Tensor  # The number of images so far, up to the memory's length.

    def __init__(self, memory: int, caution: float) -> None:
        super().__init__()
        self._memory, self._caution = memory, caution
        self.register_buffer("moments", torch.empty(0))
        self.register_buffer("class_frequencies", torch.empty(0))
        self.register_buffer("seen", torch.tensor(0))

    def count_batch(self, batch_size: int) -> float:
        """Count a new batch, and return its weight in the running means."""
        self.seen.add_(batch_size).clamp_(max=max(batch_size, self._memory))
        return batch_size / int(self.seen)

    def update_frequencies(self, logits: Tensor, batch_weight: float) -> None:
        frequencies = class_frequencies(logits.argmax(1), logits.shape[1])
        if len(self.class_frequencies):
            frequencies = self.class_frequencies.to(frequencies).lerp(frequencies, batch_weight)
        self.class_frequencies = frequencies

    @contextmanager
    def in_use(self, model: nn.Module, batch_weight: float) -> Iterator[None]:
        """Use these statistics in place of the batch's, after averaging the batch into them."""
        layers = layers_switched_to_batch_statistics(model)
        if not len(self.moments):
            self.moments = self.moments.new_zeros(4, sum(layer.num_features for layer in layers))
        self.moments = self.moments.to(device_of(model))
        self.class_frequencies = self.class_frequencies.to(device_of(model))
        moments = alignment.by_layer(layers, self.moments)
        explained: Tensor | float = 1
        if len(self.class_frequencies):
            explained = self._caution * class_imbalance(self.class_frequencies)

        def estimate(call: BatchNormCall, depth: float) -> Tensor:
            if batch_weight:
                new = alignment.image_moments(call).mean(1)
                alignment.average_into(moments[call.layer], new, batch_weight)
            return alignment.aligned_statistics(call, moments[call.layer], explained)

        with alignment.estimating_statistics(layers, estimate):
            yield
