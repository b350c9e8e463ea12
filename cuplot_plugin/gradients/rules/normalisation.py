"""Normalisation layers: y = γ x̂ + β, so that g_γ = Σ δ x̂ over a sample's positions.

Each rule gets x̂ by running its layer again without γ and β. Whether statistics come from the
batch is read from the call, since `module.training` does not tell.
"""

from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.gradients.rules.layer import Arrange, Layer, channels_last, scale, shift


def batch_norm_rule(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Layer:
    def normalise(x: Tensor) -> Tensor:
        if training:
            return F.batch_norm(x, None, None, training=True, eps=eps)
        return F.batch_norm(x, _cast_like(running_mean, x), _cast_like(running_var, x), eps=eps)

    return _affine(normalise, input, weight, bias, mixes_samples=training)


def instance_norm_rule(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Layer:
    if not use_input_stats:
        return batch_norm_rule(input, running_mean, running_var, weight, bias, eps=eps)
    return _affine(lambda x: F.instance_norm(x, eps=eps), input, weight, bias)


def group_norm_rule(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Layer:
    return _affine(lambda x: F.group_norm(x, num_groups, eps=eps), input, weight, bias)


def layer_norm_rule(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Layer | None:
    def normalise(x: Tensor) -> Tensor:
        return F.layer_norm(x, normalized_shape, eps=eps)

    return _over_last_axes(normalise, len(normalized_shape), input, weight, bias)


def rms_norm_rule(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Layer | None:
    def normalise(x: Tensor) -> Tensor:
        return F.rms_norm(x, list(normalized_shape), eps=eps)

    return _over_last_axes(normalise, len(normalized_shape), input, weight, None)


def _over_last_axes(
    normalise: Callable[[Tensor], Tensor],
    axes: int,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
) -> Layer | None:
    if input.dim() == axes:  # The input has no batch axis.
        return None
    return _affine(normalise, input, weight, bias, lambda tensor: tensor.flatten(-axes))


def _affine(
    normalise: Callable[[Tensor], Tensor],
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    arrange: Arrange = channels_last,
    mixes_samples: bool = False,
) -> Layer:
    gamma = scale(arrange, lambda: normalise(at_least_float32(input)))
    return Layer([(weight, gamma), (bias, shift(arrange))], input, mixes_samples)


def _cast_like(statistic: Tensor | None, x: Tensor) -> Tensor | None:
    return None if statistic is None else statistic.to(x.dtype)
