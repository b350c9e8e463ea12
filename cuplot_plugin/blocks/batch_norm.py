"""Choosing the statistics that BatchNorm layers use. The source's always stay in their buffers."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from cuplot_plugin.base.errors import InputError, TinyBatchWarning
from cuplot_plugin.base.modules import at_least_float32

MIN_BATCH_SIZE = 8  # The statistics of fewer samples are too noisy to predict with.


def batch_norm_layers(model: nn.Module) -> list[_BatchNorm]:
    """Return the model's BatchNorm layers, of any dimension or subclass.

    Args:
        model: Any module.

    Example:
        >>> channels = sum(layer.num_features for layer in batch_norm_layers(model))
    """
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


def use_source_statistics(model: nn.Module) -> None:
    """Make BatchNorm layers normalise with the statistics that they stored in training.

    Args:
        model: The model, which is changed in place.

    Example:
        >>> use_source_statistics(model)
    """
    for layer in batch_norm_layers(model):
        layer.track_running_stats = layer.running_mean is not None
        layer.eval()


def use_batch_statistics(model: nn.Module) -> None:
    """Make BatchNorm layers normalise each batch with its own statistics, even after `eval()`.

    Args:
        model: The model, which is changed in place.

    Example:
        >>> use_batch_statistics(model)
    """
    for layer in batch_norm_layers(model):
        layer.track_running_stats = False
        layer.train()
        if keep_batch_statistics not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(keep_batch_statistics)


def keep_batch_statistics(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """Hold a layer to batch statistics, unless a channel has a single value. It is a pre-hook."""
    if inputs and not layer.track_running_stats:
        layer.training = inputs[0].numel() > inputs[0].shape[1]
        if not layer.training and layer.running_mean is None:
            raise InputError(
                "A batch of one gives a BatchNorm layer a single value, and the layer has no "
                "running statistics to use instead. Choose a batch size that leaves none alone."
            )


def set_statistics(layer: _BatchNorm, mean: Tensor, variance: Tensor) -> None:
    """Make it an ordinary layer in eval mode, with these as its running statistics."""
    like = next((t for t in (layer.running_mean, layer.weight) if t is not None), mean)
    layer.running_mean = mean.to(like, copy=True)
    layer.running_var = variance.to(like, copy=True)
    if layer.num_batches_tracked is None:
        layer.num_batches_tracked = torch.tensor(0, device=like.device)
    layer.track_running_stats = True
    layer.eval()


def has_batch_statistics(model: nn.Module) -> bool:
    """Return whether any layer of the model normalises with the batch's statistics."""
    return not all(layer.track_running_stats for layer in batch_norm_layers(model))


def layers_with_source_statistics(model: nn.Module) -> list[_BatchNorm]:
    """Return the BatchNorm layers that store running statistics, whether or not they use them."""
    return [layer for layer in batch_norm_layers(model) if layer.running_mean is not None]


def layers_switched_to_batch_statistics(model: nn.Module) -> list[_BatchNorm]:
    """Return the layers that use batch statistics, even though they store running ones."""
    stored = layers_with_source_statistics(model)
    return [layer for layer in stored if not layer.track_running_stats]


def warn_of_tiny_batch(model: nn.Module, batch_size: int) -> None:
    if batch_size < MIN_BATCH_SIZE and layers_switched_to_batch_statistics(model):
        warnings.warn(
            f"The statistics of a batch of {batch_size} are poor, and predictions may be far worse "
            "than without adapting. Use larger batches, or set ROBUST.ENABLED true (robust=True).",
            TinyBatchWarning,
            stacklevel=2,
        )


@dataclass(frozen=True)
class BatchNormCall:
    """One call of a BatchNorm layer, as `intercept_batch_norm` hands it to your function.

    Args:
        layer: The layer that was called.
        input: Its (n, C, ...) input.
        running_mean: The (C,) mean that the layer would have used, or None for the batch's.
        running_var: Likewise, the variance.
        weight: The (C,) scale, if the layer has one.
        bias: The (C,) shift, if the layer has one.
        eps: What is added to the variance.

    Example:
        >>> def as_in_training(call):
        ...     return call.normalise(*call.batch_statistics())
    """

    layer: Any
    input: Tensor
    running_mean: Any
    running_var: Any
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    def batch_statistics(self) -> tuple[Tensor, Tensor]:
        """Return the input's (C,) mean and biased variance, with their graph."""
        x, axes = at_least_float32(self.input), [0, *range(2, self.input.dim())]
        mean = x.mean(axes, keepdim=True)
        return mean.flatten(), (x - mean).square().mean(axes)

    def normalise(self, mean: Tensor, variance: Tensor) -> Tensor:
        """Return the layer's output under these (C,) statistics. Gradients flow through them."""
        x = self.input
        if not (mean.requires_grad or variance.requires_grad):
            like = mean if self.layer.running_mean is None else self.layer.running_mean
            mean, variance = mean.to(like), variance.to(like)
            return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)
        # F.batch_norm takes its statistics as constants, so here it is written out.
        scale = (variance + self.eps).rsqrt() * (1 if self.weight is None else self.weight)
        shift = (0 if self.bias is None else self.bias) - mean * scale
        shape = [1, -1] + [1] * (x.dim() - 2)
        output = shift.view(shape).addcmul(at_least_float32(x), scale.view(shape)).to(x.dtype)
        is_channels_last = x.dim() >= 4 and x.movedim(1, -1).is_contiguous()
        return output if is_channels_last else output.contiguous()  # As torch lays it out.


@contextmanager
def intercept_batch_norm(
    layers: Iterable[nn.Module], function: Callable[[BatchNormCall], Tensor]
) -> Iterator[None]:
    """Inside this block, let your function compute the layers' normalisation.

    Anything else that a subclass does, such as an activation, still happens. If the model uses
    activation checkpoints, run the backward pass inside the block too, since it calls them again.

    Args:
        layers: The BatchNorm layers to intercept.
        function: Maps a `BatchNormCall` to the normalised output.

    Example:
        >>> def alpha_bn(call, alpha=0.1):
        ...     mean, variance = call.batch_statistics()
        ...     mean = call.layer.running_mean.lerp(mean, alpha)
        ...     return call.normalise(mean, call.layer.running_var.lerp(variance, alpha))
        >>> with intercept_batch_norm(batch_norm_layers(model), alpha_bn):
        ...     logits = model(images)
    """
    with ExitStack() as hooks:
        for layer in layers:
            mode = _Interception(layer, function)
            hooks.enter_context(layer.register_forward_pre_hook(mode.begin))
            # Nested blocks must end in the reverse of the order in which they began.
            end = layer.register_forward_hook(mode.end, prepend=True, always_call=True)
            hooks.enter_context(end)
        yield


class _Interception(TorchFunctionMode):
    """While one layer runs, this replaces its call of `F.batch_norm`."""

    def __init__(self, layer: nn.Module, function: Callable[[BatchNormCall], Tensor]) -> None:
        super().__init__()
        self._layer, self._function, self._is_active = layer, function, False

    def begin(self, *_: Any) -> None:
        self._is_active = True
        self.__enter__()

    def end(self, *_: Any) -> None:
        if self._is_active:  # It is not, if an earlier pre-hook has raised.
            self._is_active = False
            self.__exit__(None, None, None)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is not F.batch_norm:
            return func(*args, **kwargs or {})
        (x, mean, variance), given = args, kwargs or {}  # F.batch_norm passes the rest by keyword.
        if given["training"]:
            mean = variance = None
        weight, bias, eps = given["weight"], given["bias"], given["eps"]
        return self._function(BatchNormCall(self._layer, x, mean, variance, weight, bias, eps))
