"""Inspecting a user's model, and running it without side effects."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from cuplot_plugin.base.compat import RMS_NORM_LAYERS
from cuplot_plugin.base.eager import eager_mode
from cuplot_plugin.base.errors import InputError

_NORM_LAYERS = (_NormBase, nn.LayerNorm, nn.GroupNorm, *RMS_NORM_LAYERS)
_EXPORTED = (
    "The model, or a part of it, comes from torch.export. Its layers and their modes are fixed in "
    "a graph, so it cannot be adapted. Use the module that it was exported from."
)
MASKED = -1e4  # The logit of a class that the model rules out. Half precision holds a sum of them.
# These models have re-entrant checkpoints, which give no gradient unless their input needs one.
NEED_AN_INPUT_GRADIENT: WeakSet[Any] = WeakSet()


def compute_logits(model: Callable[[Tensor], object], inputs: Tensor) -> Tensor:
    """Run a model or its teacher, and return the (n, c) logits.

    Prefer this to calling the model. It also copes with Hugging Face outputs, compiled models,
    classes that are masked with −inf, and models that change their input in place.

    Args:
        model: The network to run.
        inputs: The batch of n samples.

    Example:
        >>> teacher_logits = compute_logits(make_teacher(model), images)
    """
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
    # 0 × −inf is NaN, so a masked class would spoil every entropy.
    return logits.masked_fill(logits.isneginf() & logits.isfinite().any(1, keepdim=True), MASKED)


def output_of(model: Callable[[Tensor], object], inputs: Tensor) -> Any:
    """Run the model on a copy of the inputs, since some models normalise them in place."""
    if torch.is_grad_enabled() and model in NEED_AN_INPUT_GRADIENT and not inputs.requires_grad:
        inputs = inputs.clone().requires_grad_(inputs.is_floating_point())
    with eager_mode(model):
        output = model(inputs.clone())
    return getattr(output, "logits", output)  # Hugging Face's models return an object.


def norm_parameters(model: nn.Module) -> list[nn.Parameter]:
    """Return the scales and shifts of the model's normalisation layers, each once.

    Args:
        model: Any module. Its batch, instance, group, layer and RMS norm layers count.

    Example:
        >>> optimizer = torch.optim.Adam(norm_parameters(model), lr=1e-3)
    """
    layers = nn.ModuleList(layer for layer in model.modules() if isinstance(layer, _NORM_LAYERS))
    return list(layers.parameters())


def unwrapped(model: nn.Module) -> nn.Module:
    """Return the model inside torch.compile's and the data-parallel wrappers."""
    if type(model).__name__ == "ExportedProgram":
        raise InputError(_EXPORTED)
    if not isinstance(model, nn.Module):
        raise InputError(f"The model is {describe(model)}. Pass a torch.nn.Module.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    inner = dict(model.named_children()).get("_orig_mod")
    return model if inner is None else unwrapped(inner)


def adaptable(model: nn.Module) -> nn.Module:
    """Return the unwrapped model, with ordinary copies of any tensors from `inference_mode`.

    Those tensors can neither learn nor be reset. A TorchScript or exported model is refused.
    """
    model = unwrapped(model)
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("A TorchScript model cannot be adapted. Pass the module it was made of.")
    refuse_exported(model)
    copies: dict[Tensor, Tensor] = {}  # Tied weights stay tied.
    for module in model.modules():
        holder: Any
        for holder in (module._parameters, module._buffers, vars(module)):
            for name, value in holder.items():
                if isinstance(value, Tensor) and value.is_inference():
                    copy = value.detach().clone()
                    if isinstance(value, nn.Parameter):
                        copy = nn.Parameter(copy, value.requires_grad)
                    holder[name] = copies.setdefault(value, copy)
    return model


def refuse_exported(model: nn.Module) -> None:
    """Refuse a model with a graph from torch.export, which has a `train` that only raises."""
    for module in model.modules():
        if isinstance(module, torch.fx.GraphModule) and "train" in vars(module):
            try:
                module.train(module.training)
            except NotImplementedError as error:
                raise InputError(_EXPORTED) from error


def masked_classes(model: nn.Module, inputs: Tensor) -> Tensor:
    """Return the (c,) mask of the classes that the model rules out for all of these inputs."""
    with trial_pass(model, inputs), torch.no_grad():
        is_masked = (compute_logits(model, inputs) <= MASKED).all(0)
    return is_masked & ~is_masked.all()


def device_of(model: nn.Module) -> torch.device:
    """Return the device of the model's first tensor, or the CPU if it has none.

    Args:
        model: Any module.

    Example:
        >>> bank = MemoryBank(capacity=100, device=device_of(model))
    """
    return next(chain(model.parameters(), model.buffers(), [torch.empty(0)])).device


def tensors_sha256(state: Mapping[str, Any]) -> str:
    """Hash the tensors as they are in memory, so that their file format makes no difference."""
    digest = hashlib.sha256()
    for name, tensor in state.items():
        if isinstance(tensor, Tensor) and not name.endswith("num_batches_tracked"):
            digest.update(f"{name} {tuple(tensor.shape)} {tensor.dtype}".encode())
            digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def snapshot(state: Mapping[str, Any], unchanging: Collection[Tensor] = ()) -> dict[str, Any]:
    """Return a copy of a state dict that later updates cannot change.

    The `unchanging` tensors are shared instead of copied, which saves time and memory.
    """
    return {
        key: value.detach().clone(memory_format=torch.contiguous_format)
        if isinstance(value, Tensor) and value not in unchanging
        else value
        for key, value in state.items()
    }


@contextmanager
def buffers_preserved(model: nn.Module, copies: bool = True) -> Iterator[None]:
    """Let the model work on copies of its buffers, such as BatchNorm's running statistics.

    Without `copies`, a buffer that is replaced is put back, but a change in place remains.
    """
    originals = [
        (module, name, buffer)
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    if copies:
        for module, name, buffer in originals:
            setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in originals:
            setattr(module, name, buffer)


@contextmanager
def values_replaced(tensors: Sequence[Tensor], flat_values: Tensor) -> Iterator[None]:
    """Inside the block the tensors hold these values, which are laid out as `flattened` does it."""
    originals = [tensor.data for tensor in tensors]
    parts = flat_values.detach().split([tensor.numel() for tensor in tensors]) if tensors else ()
    try:
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.data = part.view(tensor.shape).to(tensor)
        yield
    finally:
        for tensor, original in zip(tensors, originals, strict=True):
            tensor.data = original


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    """Return a copy of the tensors' values, one after another."""
    return torch.cat([t.detach().flatten() for t in tensors]) if tensors else torch.empty(0)


def in_float32(tensor: Tensor) -> AbstractContextManager[object]:
    """Return a block in which autocast is off on this tensor's device."""
    return torch.autocast(tensor.device.type, enabled=False)


@contextmanager
def requiring_grad(parameters: Iterable[nn.Parameter], wanted: bool) -> Iterator[None]:
    """Set `requires_grad` of the parameters inside the block."""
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
    """Let the model run without changing its buffers, or the random numbers that come after."""
    with buffers_preserved(model), random_state_preserved(inputs.device):
        yield


def random_state_preserved(device: torch.device) -> AbstractContextManager[object]:
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def accepts(model: nn.Module, inputs: Tensor) -> bool:
    """Return whether the model runs on `inputs`. One that calls `view` may refuse their format."""
    try:
        with trial_pass(model, inputs), torch.no_grad():
            output_of(model, inputs)
    except RuntimeError:
        return False
    return True


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move the tensor. Only on CUDA is it safe not to wait for the copy."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def check_batch(inputs: object) -> None:
    if not isinstance(inputs, Tensor) or inputs.dim() == 0 or len(inputs) == 0:
        raise InputError(
            f"The batch is {describe(inputs)}. Pass one tensor with a row for each sample, and at "
            "least one sample."
        )


def describe(value: object) -> str:
    """Return a phrase for an error message, such as "a tensor of shape (2, 3)"."""
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"


def is_close(logits: Tensor, expected: Tensor) -> bool:
    """Return whether two sets of logits differ by no more than half precision would explain."""
    logits, expected = (values.float().nan_to_num(0, 0, 0) for values in (logits, expected))
    return bool((logits - expected).abs().max() <= 0.03 * expected.abs().max())
