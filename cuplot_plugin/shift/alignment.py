"""BatchNorm alignment: moving each layer's input from the stream's moments to the reference's.

Let z be one image's input to a layer, standardised by the layer's running statistics. Its moments
are a = mean(z) and b = mean(z²) − 1 in each channel, and they average to zero on the training data.
A stream's averages differ because its images have shifted, but also by chance and because of its
mix of classes. So each layer shrinks its gap by the share that those two could explain.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.blocks.batch_norm import BatchNormCall, intercept_batch_norm


def image_moments(call: BatchNormCall) -> Tensor:
    """Return (4, n, C): a, b, a² and b² for each image and channel."""
    source_mean, source_variance = _source_statistics(call)
    x = at_least_float32(call.input).unsqueeze(-1)  # (n, C, positions...)
    positions = list(range(2, x.dim()))
    centred = x - source_mean.view(-1, *[1] * len(positions))
    a = centred.mean(positions) / source_variance.sqrt()
    b = centred.square_().mean(positions) / source_variance - 1
    return torch.stack([a, b, a * a, b * b])


def share_in_common(moments: Tensor, target: Tensor) -> Tensor:
    """Return how much of the images' departure from the target they share, from 0 to 1."""
    energy = moments[2:] - target * (2 * moments[:2] - target)  # The mean of (moment − target)².
    return ((moments[:2] - target).square() / energy).nan_to_num(0, 0, 0).clamp(0, 1).mean()


def aligned_statistics(
    call: BatchNormCall,
    moments: Tensor,
    explained: Tensor | float,
    target: Tensor | None = None,
    most: float = 1,
) -> Tensor:
    """Return the (2, C) mean and variance under which the stream looks like the reference.

    Args:
        call: The layer's call.
        moments: The stream's (4, C) means of `image_moments`.
        explained: The share of the gap's energy that chance and the class mix could explain.
        target: The reference's (2, C) means of a and b. By default they are zero.
        most: The share of the gap that is closed if nothing explains it.
    """
    source_mean, source_variance = _source_statistics(call)
    target = torch.zeros_like(moments[:2]) if target is None else target
    followed = (1 - explained / share_in_common(moments, target)).nan_to_num(0).clamp(min=0)
    a, b = target + (moments[:2] - target) * followed * most
    ratio = (1 + b - a * a) / (1 + target[1] - target[0].square())  # of the variances
    ratio = ratio.nan_to_num(1, 1, 1).clamp(min=0)
    mean = source_mean + source_variance.sqrt() * (a - target[0] * ratio.sqrt())
    return torch.stack([mean, (source_variance * ratio - call.eps).clamp(min=0)])


@contextmanager
def estimating_statistics(
    layers: Sequence[nn.Module], estimate: Callable[[BatchNormCall, float], Tensor]
) -> Iterator[None]:
    """Let the layers normalise with the (2, C) statistics that `estimate(call, depth)` returns.

    The depth rises to 1 at the last layer. A layer's later calls are of an augmented view, or it is
    shared, so they reuse the statistics of its first.
    """
    estimates: dict[nn.Module, Tensor] = {}

    def normalise(call: BatchNormCall) -> Tensor:
        if call.layer not in estimates:
            with torch.no_grad():
                estimates[call.layer] = estimate(call, (len(estimates) + 1) / len(layers))
        return call.normalise(*estimates[call.layer])

    with intercept_batch_norm(layers, normalise):
        yield


def by_layer(layers: Sequence[Any], values: Tensor) -> dict[nn.Module, Tensor]:
    """Split (k, all layers' channels) into a view for each layer."""
    parts = values.split([layer.num_features for layer in layers], 1) if layers else ()
    return dict(zip(layers, parts, strict=True))


def average_into(running: Tensor, new: Tensor, weight: float) -> None:
    """Move a running mean towards `new` in place, unless that is not finite."""
    new = new.to(running)
    running.copy_(running.lerp(new, weight).where(new.isfinite().all(), running))


def _source_statistics(call: BatchNormCall) -> tuple[Tensor, Tensor]:
    mean, variance = call.layer.running_mean, call.layer.running_var
    return at_least_float32(mean), at_least_float32(variance) + call.eps
