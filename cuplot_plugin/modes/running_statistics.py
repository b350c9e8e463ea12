"""Running BatchNorm statistics of a stream, which follow a shift but not a class imbalance.

A stream's statistics differ from the source's because its images have shifted, or because some
classes are over-represented. The second cause shows in the predictions, so each layer shrinks the
difference that it sees towards the source, in proportion to the predictions' imbalance.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks.batch_norm import (
    BatchNormCall,
    intercept_batch_norm,
    layers_switched_to_batch_statistics,
)
from cuplot_plugin.blocks.imbalance import class_frequencies, class_imbalance
from cuplot_plugin.blocks.state import LazyModule


class RunningStatistics(LazyModule):
    # Let z be one image's input to a layer, standardised by the source's statistics. Then
    # a = mean(z) and b = mean(z²) − 1 average to zero on source data.
    moments: Tensor  # (4, all layers' channels): the running means of a, b, a² and b².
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
        widths = [layer.num_features for layer in layers]
        if not len(self.moments):
            self.moments = self.moments.new_zeros(4, sum(widths))
        self.moments = self.moments.to(device_of(model))
        self.class_frequencies = self.class_frequencies.to(device_of(model))
        moments = dict(zip(layers, self.moments.split(widths, 1), strict=True))
        estimates: dict[nn.Module, tuple[Tensor, Tensor]] = {}

        def normalise(call: BatchNormCall) -> Tensor:
            # A layer's later calls are of an augmented view, or it is shared. They do not count.
            if call.layer not in estimates:
                estimates[call.layer] = self._estimate(call, moments[call.layer], batch_weight)
            return call.normalise(*estimates[call.layer])

        with intercept_batch_norm(layers, normalise):
            yield

    @torch.no_grad()
    def _estimate(
        self, call: BatchNormCall, moments: Tensor, batch_weight: float
    ) -> tuple[Tensor, Tensor]:
        """Update a layer's (4, C) moments in place, and return its mean and variance."""
        source_mean = at_least_float32(call.layer.running_mean)
        source_variance = at_least_float32(call.layer.running_var) + call.eps
        if batch_weight:
            x = at_least_float32(call.input).unsqueeze(-1)  # (n, C, positions...)
            positions = list(range(2, x.dim()))
            centred = x - source_mean.view(-1, *[1] * len(positions))
            a = centred.mean(positions) / source_variance.sqrt()
            b = centred.square_().mean(positions) / source_variance - 1
            new = torch.stack([a, b, a * a, b * b]).mean(1).to(moments)
            moments.copy_(moments.lerp(new, batch_weight).where(new.isfinite().all(), moments))
        # This is the share of a's and b's energy that all images have in common, from 0 to 1.
        shift = (moments[:2].square() / moments[2:]).nan_to_num(0).mean()
        from_imbalance: Tensor | float = 1
        if len(self.class_frequencies):
            from_imbalance = self._caution * class_imbalance(self.class_frequencies)
        a, b = moments[:2] * (1 - from_imbalance / shift).nan_to_num(0).clamp(min=0)
        variance = (source_variance * (1 + b - a * a) - call.eps).clamp(min=0)
        return source_mean + a * source_variance.sqrt(), variance
