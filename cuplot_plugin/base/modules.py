"""What the core needs to know about a model, and how it runs one."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from cuplot_plugin.base.as_written import as_written
from cuplot_plugin.base.compat import RMS_NORM_LAYERS
from cuplot_plugin.base.errors import InputError

_NORMALISATIONS = (_NormBase, nn.LayerNorm, nn.GroupNorm, *RMS_NORM_LAYERS)
MASKED = -1e4  # the logit of a class that the model rules out. Half precision holds a sum of them.
# Models with re-entrant checkpoints, whose layers get no gradient unless their input needs one.
NEED_AN_INPUT_GRADIENT: WeakSet[Any] = WeakSet()


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside torch.compile's and the data-parallel wrappers. It has the same weights."""
    if not isinstance(model, nn.Module):
        raise InputError(f"The model is {describe(model)}. Pass a torch.nn.Module.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    inner = dict(model.named_children()).get("_orig_mod")
    return model if inner is None else unwrapped(inner)


def device_of(model: nn.Module) -> torch.device:
    return next(chain(model.parameters(), model.buffers(), [torch.empty(0)])).device


def norm_parameters(model: nn.Module) -> list[nn.Parameter]:
    """The scales and shifts of the model's normalisation layers, each once."""
    layers = nn.ModuleList(layer for layer in model.modules() if isinstance(layer, _NORMALISATIONS))
    return list(layers.parameters())


def tensors_sha256(state: Mapping[str, Any]) -> str:
    """Of the tensors as loaded, so the same weights in another file format hash the same."""
    digest = hashlib.sha256()
    for name, tensor in state.items():
        if isinstance(tensor, Tensor) and not name.endswith("num_batches_tracked"):
            digest.update(f"{name} {tuple(tensor.shape)} {tensor.dtype}".encode())
            digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


@contextmanager
def buffers_preserved(model: nn.Module, copies: bool = True) -> Iterator[None]:
    """Let the model work on copies of its buffers, such as BatchNorm's running statistics.

    Without `copies`, only a buffer that is replaced is put back.
    """
    originals = [
        (module, name, buffer)
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    for module, name, buffer in originals if copies else ():
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in originals:
            setattr(module, name, buffer)


@contextmanager
def requiring_grad(parameters: Iterable[nn.Parameter], wanted: bool) -> Iterator[None]:
    changed = [parameter for parameter in parameters if parameter.requires_grad != wanted]
    for parameter in changed:
        parameter.requires_grad_(wanted)
    try:
        yield
    finally:
        for parameter in changed:
            parameter.requires_grad_(not wanted)


@contextmanager
def trial_pass(model: nn.Module, inputs: Tensor) -> Iterator[None]:
    """Run the model without a trace in its buffers, or in the random numbers that come after."""
    with buffers_preserved(model), random_state_preserved(inputs.device):
        yield


def random_state_preserved(device: torch.device) -> AbstractContextManager[object]:
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def accepts(model: nn.Module, inputs: Tensor) -> bool:
    """Whether the model runs on `inputs`. One that calls `view` may refuse a memory layout."""
    try:
        with trial_pass(model, inputs), torch.no_grad():
            output_of(model, inputs)
    except RuntimeError:
        return False
    return True


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """On the device. Only CUDA makes it safe not to wait for the copy."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def check_batch(inputs: object) -> None:
    if not isinstance(inputs, Tensor) or inputs.dim() == 0 or len(inputs) == 0:
        raise InputError(
            f"The batch is {describe(inputs)}. Pass one tensor with a row for each sample, and at "
            "least one sample."
        )


def output_of(model: Callable[[Tensor], object], inputs: Tensor) -> Any:
    """From a copy: a batch is run many times, and some models normalise their input in place."""
    if torch.is_grad_enabled() and model in NEED_AN_INPUT_GRADIENT and not inputs.requires_grad:
        inputs = inputs.clone().requires_grad_(inputs.is_floating_point())
    with as_written(model):
        output = model(inputs.clone())
    return getattr(output, "logits", output)  # as Hugging Face's models have them


def compute_logits(model: Callable[[Tensor], object], inputs: Tensor) -> Tensor:
    logits, count = output_of(model, inputs), len(inputs)
    if not isinstance(logits, Tensor) or logits.dim() != 2 or len(logits) != count:
        raise InputError(
            f"The model returned {describe(logits)} for {count} samples. Wrap it so that it "
            f"returns logits of shape ({count}, classes), or an object with those as .logits."
        )
    if logits.shape[1] == 1:
        raise InputError(
            "The model returns one logit, whose softmax is always 1. For two classes, wrap it so "
            "that it returns torch.cat([torch.zeros_like(z), z], 1)."
        )
    # 0 × −inf is no number, so a masked class would spoil every entropy.
    return logits.masked_fill(logits.isneginf() & logits.isfinite().any(1, keepdim=True), MASKED)


def describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"


def is_close(logits: Tensor, expected: Tensor) -> bool:
    """Within what half precision explains. Masked classes and other non-numbers are left out."""
    logits, expected = (values.float().nan_to_num(0, 0, 0) for values in (logits, expected))
    return bool((logits - expected).abs().max() <= 0.03 * expected.abs().max())
