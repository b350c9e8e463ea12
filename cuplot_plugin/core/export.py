"""A copy of a network that keeps the statistics which it has just used, and none of our hooks."""

from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import at_least_float32, compute_logits, is_close
from cuplot_plugin.core.feed import widen_inputs
from cuplot_plugin.parts.statistics import batch_norm_layers, choose_statistics, fix_statistics
from cuplot_plugin.parts.teacher import make_teacher


@torch.no_grad()
def baked(
    network: nn.Module, images: Tensor | None, at_rest: AbstractContextManager[None]
) -> nn.Module:
    """The images run through the network `at_rest`, which may give it lasting statistics."""
    plain = make_teacher(network)
    for module in plain.modules():
        for key, hook in list(module._forward_pre_hooks.items()):
            if hook in (choose_statistics, widen_inputs):
                del module._forward_pre_hooks[key]
                module._forward_pre_hooks_with_kwargs.pop(key, None)
    plain.eval()
    if images is None:
        return plain
    with ExitStack() as hooks, at_rest:
        for own, copy in zip(batch_norm_layers(network), batch_norm_layers(plain), strict=True):
            hooks.enter_context(own.register_forward_hook(partial(_hand_over, copy)))
        expected = compute_logits(network, images)
    if not is_close(compute_logits(plain, images[:1]), expected[:1]):
        raise InputError(
            "The export would not predict as the method does: an image's logits depend on its "
            "batch or on chance. Give each call of a shared BatchNorm layer a layer of its own, "
            "and turn off what is random at test time. Or serve with predict()."
        )
    return plain


def _hand_over(copy: Any, layer: Any, inputs: tuple[Tensor, ...], _: Tensor) -> None:
    variance, mean = layer.running_var, layer.running_mean
    if layer.training or mean is None:
        rows = at_least_float32(inputs[0])
        variance, mean = torch.var_mean(rows, [0, *range(2, rows.dim())], correction=0)
    fix_statistics(copy, mean, variance)
