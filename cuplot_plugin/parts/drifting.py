"""RoTTA's BatchNorm: running statistics that a batch moves before they normalise it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.parts.statistics import batch_norm_layers


@contextmanager
def drifting_statistics(networks: nn.Module, share: float) -> Iterator[None]:
    """For one pass of each network, forward and back. The layers are in eval mode."""
    with ExitStack() as hooks:
        for layer in batch_norm_layers(networks):
            if layer.running_mean is not None and layer.running_var is not None:
                old = layer.running_mean.clone(), layer.running_var.clone()
                hooks.enter_context(layer.register_forward_pre_hook(partial(_drift, *old, share)))
        yield


def _drift(
    old_mean: Tensor, old_variance: Tensor, share: float, layer: _BatchNorm, inputs: tuple[Tensor]
) -> Tensor:
    """The layer takes its statistics as constants. So their gradient is put into its input."""
    x = at_least_float32(inputs[0])
    variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0, keepdim=True)
    is_finite = (mean + variance).isfinite()
    mean, variance = (
        old.view_as(new).lerp(new, share).where(is_finite, old.view_as(new))
        for old, new in ((old_mean, mean), (old_variance, variance))
    )
    layer.running_mean, layer.running_var = mean.detach().flatten(), variance.detach().flatten()
    one = ((variance.detach() + layer.eps) / (variance + layer.eps)).sqrt()
    return ((x - mean) * one + mean.detach()).to(inputs[0].dtype)
