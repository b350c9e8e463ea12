"""BatchNorm statistics that outlive a batch, and leave the source's only as far as is warranted.

A stream's statistics differ from the source's because its images have shifted, or because it holds
some classes more than others. Only the first should be followed. The second shows in the
predictions, so each layer discounts the shift that it sees by their imbalance.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.modules import at_least_float32, buffers_preserved
from cuplot_plugin.parts.state import Growing
from cuplot_plugin.parts.statistics import batch_norm_layers, takes_batch_statistics


def class_shares(predicted: Tensor, classes: int) -> Tensor:
    return F.one_hot(predicted, classes).float().mean(0)


def imbalance(shares: Tensor) -> Tensor:
    """Σ (p_j − 1/c)². For n images of equally likely classes it is about 1/n."""
    return (shares - 1 / len(shares)).square().sum()


class LastingStatistics(Growing):
    # With z an image's input to a layer, standardised by the source's statistics, a = mean z and
    # b = mean z² − 1 average to zero on source data.
    moments: Tensor  # (4, all layers' channels): running means of a, b, a² and b²
    shares: Tensor  # (c,): of the predicted classes, likewise
    seen: Tensor  # images, up to the memory

    def __init__(self, memory: int, caution: float, device: torch.device) -> None:
        super().__init__()
        self._memory, self._caution = memory, caution
        self.register_buffer("moments", torch.empty(0, device=device))
        self.register_buffer("shares", torch.empty(0, device=device))
        self.register_buffer("seen", torch.tensor(0))

    def weight_of(self, images: int) -> float:
        """Count a batch in, and return its weight in the running means."""
        self.seen.add_(images).clamp_(max=max(images, self._memory))
        return images / int(self.seen)

    def note(self, logits: Tensor, weight: float) -> None:
        shares = class_shares(logits.argmax(1), logits.shape[1])
        self.shares = self.shares.float().lerp(shares, weight) if len(self.shares) else shares

    @contextmanager
    def in_use(self, model: nn.Module, weight: float) -> Iterator[None]:
        """Layers that would take the batch's statistics take these, which the batch first joins."""
        layers = list(filter(takes_batch_statistics, batch_norm_layers(model)))
        widths = [layer.num_features for layer in layers]
        if not len(self.moments):
            self.moments = self.moments.new_zeros(4, sum(widths))
        done: set[nn.Module] = set()
        with ExitStack() as stack:
            for layer, moments in zip(layers, self.moments.split(widths, 1), strict=True):
                stack.enter_context(buffers_preserved(layer))
                hook = partial(self._set_statistics, moments, weight, done)
                stack.enter_context(layer.register_forward_pre_hook(hook))
            yield

    def _set_statistics(
        self, moments: Tensor, weight: float, done: set[nn.Module], layer: Any, inputs: Any
    ) -> None:
        layer.training = False
        if layer in done:  # a later call is of an augmented view, or of a layer that is shared
            return
        done.add(layer)
        mean = at_least_float32(layer.running_mean)
        scale = at_least_float32(layer.running_var) + layer.eps
        if weight:
            rows = at_least_float32(inputs[0]).unsqueeze(-1)
            positions = list(range(2, rows.dim()))
            centred = rows - mean.view(-1, *[1] * len(positions))
            a = centred.mean(positions) / scale.sqrt()
            b = centred.square_().mean(positions) / scale - 1
            new = torch.stack([a, b, a * a, b * b]).mean(1).to(moments)
            moments.copy_(moments.lerp(new, weight).where(new.isfinite().all(), moments))
        # The share of a's and b's energy that all images have in common: 0 at the source, up to 1.
        shift = (moments[:2].square() / moments[2:]).nan_to_num(0).mean()
        doubt = self._caution * imbalance(self.shares) if len(self.shares) else 1
        a, b = moments[:2] * (1 - doubt / shift).nan_to_num(0).clamp(min=0)
        layer.running_var.copy_((scale * (1 + b - a * a) - layer.eps).clamp(min=0))
        layer.running_mean.copy_(mean + a * scale.sqrt())
