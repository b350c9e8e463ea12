"""Which statistics BatchNorm layers use. The source's stay in their buffers either way."""

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cuplot_plugin._errors import InputError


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
        if _choose_statistics not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(_choose_statistics)


def _choose_statistics(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """The batch's, whatever `eval()` was called since, unless a channel has one value only."""
    if inputs and not layer.track_running_stats:
        layer.training = inputs[0].numel() > inputs[0].shape[1]
        if not layer.training and layer.running_mean is None:
            raise InputError(
                "A batch of one gives a BatchNorm layer a single value, and the layer has no "
                "running statistics to use instead. Choose a batch size that leaves none alone."
            )
