"""Which statistics BatchNorm layers use. The source's stay in their buffers either way."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cuplot_plugin.base.errors import InputError

FEWEST = 8  # samples


def batch_norm_layers(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


def use_source_statistics(model: nn.Module) -> None:
    for layer in batch_norm_layers(model):
        layer.track_running_stats = layer.running_mean is not None
        layer.eval()


def use_batch_statistics(model: nn.Module) -> None:
    for layer in batch_norm_layers(model):
        layer.track_running_stats = False
        layer.train()
        if choose_statistics not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(choose_statistics)


def fix_statistics(layer: _BatchNorm, mean: Tensor, variance: Tensor) -> None:
    """It becomes an ordinary layer in eval mode, with these as its running statistics."""
    like = next((t for t in (layer.running_mean, layer.weight) if t is not None), mean)
    layer.running_mean, layer.running_var = (t.to(like, copy=True) for t in (mean, variance))
    if layer.num_batches_tracked is None:
        layer.num_batches_tracked = torch.tensor(0, device=like.device)
    layer.track_running_stats = True
    layer.eval()


def needs_a_batch(networks: nn.Module) -> bool:
    return not all(layer.track_running_stats for layer in batch_norm_layers(networks))


def takes_batch_statistics(layer: _BatchNorm) -> bool:
    """Although it has the source's."""
    return not layer.track_running_stats and layer.running_mean is not None


def warn_of_tiny_batch(model: nn.Module, count: int) -> None:
    if count < FEWEST and any(map(takes_batch_statistics, batch_norm_layers(model))):
        warnings.warn(
            f"The statistics of a batch of {count} are poor, and predictions may be far worse than "
            "without adapting. Use larger batches, or set ROBUST.ENABLED true (robust=True).",
            RuntimeWarning,
            stacklevel=2,
        )


def choose_statistics(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """The batch's, whatever `eval()` was called since, unless a channel has one value only."""
    if inputs and not layer.track_running_stats:
        layer.training = inputs[0].numel() > inputs[0].shape[1]
        if not layer.training and layer.running_mean is None:
            raise InputError(
                "A batch of one gives a BatchNorm layer a single value, and the layer has no "
                "running statistics to use instead. Choose a batch size that leaves none alone."
            )
