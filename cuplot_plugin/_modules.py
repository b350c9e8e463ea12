"""What the core needs to know about a model: its normalisation layers and its head."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from cuplot_plugin._compat import RMS_NORM_LAYERS
from cuplot_plugin._errors import InputError

_NORMALISATIONS = (_NormBase, nn.LayerNorm, nn.GroupNorm, *RMS_NORM_LAYERS)
_HEADS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def norm_parameters(model: nn.Module) -> list[nn.Parameter]:
    """The scales and shifts of the model's normalisation layers, each once."""
    layers = nn.ModuleList(layer for layer in model.modules() if isinstance(layer, _NORMALISATIONS))
    return list(layers.parameters())


@contextmanager
def buffers_preserved(model: nn.Module) -> Iterator[None]:
    """Let the model work on copies of its buffers, such as BatchNorm's running statistics."""
    originals = [
        (module, name, buffer)
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    for module, name, buffer in originals:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in originals:
            setattr(module, name, buffer)


@contextmanager
def trial_pass(model: nn.Module, inputs: Tensor) -> Iterator[None]:
    """Run the model without a trace in its buffers, or in the random numbers that come after."""
    devices = [inputs.device] if inputs.is_cuda else []
    with buffers_preserved(model), torch.random.fork_rng(devices):
        yield


def accepts(model: nn.Module, inputs: Tensor) -> bool:
    """Whether the model runs on `inputs`. One that calls `view` may refuse a memory layout."""
    try:
        with trial_pass(model, inputs), torch.no_grad():
            model(inputs)
    except RuntimeError:
        return False
    return True


def find_head(model: nn.Module, inputs: Tensor) -> str:
    """The name of the classifier layer: the one that gives the logits, or else the last to run.

    The order in which layers are declared says nothing, so this watches a forward pass.
    """
    names: dict[nn.Module, str] = {
        layer: name for name, layer in model.named_modules() if isinstance(layer, _HEADS)
    }
    calls: list[tuple[nn.Module, Tensor]] = []
    with ExitStack() as hooks, trial_pass(model, inputs), torch.no_grad():
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(lambda m, _, y: calls.append((m, y))))
        logits = model(inputs)
    if not calls:
        raise InputError(
            "The model runs no nn.Linear or convolution module, so its features cannot be found. "
            "Give it a classifier layer of one of those types (not TorchScript)."
        )
    return names[next((layer for layer, output in calls if output is logits), calls[-1][0])]


def forward_with_features(model: nn.Module, head: str, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Logits (n, c), and the head's input (n, r) without gradient, averaged over any positions."""
    layer = model.get_submodule(head)
    seen: list[Tensor] = []

    def keep(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        seen.append((*args, *kwargs.values())[0].detach())

    with layer.register_forward_pre_hook(keep, with_kwargs=True):
        logits = checked_logits(model(inputs), len(inputs))
    features = seen[-1] if isinstance(layer, nn.Linear) else seen[-1].movedim(1, -1)
    return logits, at_least_float32(features).reshape(len(inputs), -1, features.shape[-1]).mean(1)


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def check_batch(inputs: object) -> None:
    if not isinstance(inputs, Tensor) or inputs.dim() == 0 or len(inputs) == 0:
        raise InputError(
            f"The batch is {describe(inputs)}. Pass one tensor with a row for each sample, and at "
            "least one sample."
        )


def checked_logits(logits: object, count: int) -> Tensor:
    if not isinstance(logits, Tensor) or logits.dim() != 2 or len(logits) != count:
        raise InputError(
            f"The model returned {describe(logits)} for {count} samples. Wrap it so that it "
            f"returns logits of shape ({count}, classes)."
        )
    return logits


def describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"
