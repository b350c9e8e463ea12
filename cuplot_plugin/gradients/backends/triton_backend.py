"""‖G − g_i‖₁ through the Triton kernel: its arguments, its tiles, and its two launches."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch import Tensor

from cuplot_plugin.base.compat import allows_tf32
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.gradients.backends.kernel import distance_kernel
from cuplot_plugin.gradients.forms import Form, Products, Sums

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_AXES = 3
_PROGRAMS = 1024  # About so many keep a large card busy.
_MIN_SUM_LENGTH = 4  # With fewer samples each, G's partial sums would be as large as the g_i.
_MAX_BLOCK = 64


@dataclass(frozen=True)
class Launch:
    """The kernel's arguments that are the same in both launches, and the number of tiles."""

    arguments: dict[str, Any]
    constants: dict[str, Any]
    tiles: int


def distances(form: Form, mean: bool) -> Tensor | None:
    """Return the (m,) distances over one parameter, or None if the kernel cannot take it."""
    launch = plan(form)
    if launch is None:
        return None
    if not form.delta.is_cuda and isinstance(distance_kernel, triton.JITFunction):
        raise InputError("The back end triton needs CUDA tensors. Use auto or torch on the CPU.")
    samples, tiles = len(form.delta), launch.tiles

    def run(score: bool, length: int, reference: Tensor, out: Tensor) -> Tensor:
        with torch.cuda.device_of(form.delta):
            distance_kernel[(tiles, math.ceil(samples / length))](
                reference_ptr=reference,
                out_ptr=out,
                run_length=length,
                SCORE=score,
                **launch.arguments,
                **launch.constants,
            )
        return out

    length = math.ceil(samples / math.ceil(_PROGRAMS / tiles))
    sum_length = max(length, _MIN_SUM_LENGTH)
    cells = tiles * launch.constants["BLOCK_O"] * launch.constants["BLOCK_J"]
    parts = form.delta.new_empty((math.ceil(samples / sum_length), cells), dtype=torch.float32)
    reference = run(False, sum_length, parts, parts).sum(0).div_(samples if mean else 1)
    return run(True, length, reference, parts.new_empty((tiles, samples))).sum(0)


def plan(form: Form) -> Launch | None:
    """Return the launch, or None for float64, more than three axes, or 2³¹ values a sample."""
    has_inputs = not isinstance(form, Sums)
    if isinstance(form, Sums):
        form = Products.pointwise(form.delta, form.delta, groups=form.delta.shape[-1])
    missing = _AXES - len(form.kernel)
    if missing < 0 or not (_is_supported(form.delta) and _is_supported(form.inputs)):
        return None
    new_axes = [None] * missing
    delta, inputs = form.delta[:, *new_axes], form.inputs[:, *new_axes]
    outer = not form.is_channelwise
    groups = form.groups if outer else 1
    outputs, channels = delta.shape[-1] // form.groups, inputs.shape[-1] // groups
    width = channels * math.prod(form.kernel)
    constants = {
        "OUTER": outer,
        "HAS_INPUTS": has_inputs,
        # Follow torch's own setting, which by default allows TF32 in convolutions only.
        "PRECISION": "tf32" if allows_tf32(convolution=len(form.kernel) > 1) else "ieee",
        "BLOCK_O": _block(outputs) if outer else 1,
        "BLOCK_J": _block(width),
        "BLOCK_L": min(32, _block(math.prod(delta.shape[1:-1]))),
    }
    arguments = {
        "delta_ptr": delta,
        "inputs_ptr": inputs,
        "samples": len(delta),
        "outputs": outputs,
        "channels": channels,
        "delta_size": tuple(delta.shape[1:-1]),
        "input_size": tuple(inputs.shape[1:-1]),
        "kernel": (1,) * missing + form.kernel,
        "stride": (1,) * missing + form.stride,
        "padding": (0,) * missing + form.padding,
        "dilation": (1,) * missing + form.dilation,
        "delta_strides": delta.stride(),
        "input_strides": inputs.stride(),
    }
    blocks = math.ceil(outputs / _block(outputs)) * math.ceil(width / _block(width))
    return Launch(arguments, constants, groups * blocks)


def _block(size: int) -> int:
    return int(min(_MAX_BLOCK, max(16, triton.next_power_of_2(size))))  # tl.dot needs 16.


def _is_supported(tensor: Tensor) -> bool:
    """Return whether the kernel takes the type, and offsets within a sample fit 32 bits."""
    axes = zip(tensor.shape[1:], tensor.stride()[1:], strict=True)
    return tensor.dtype in _DTYPES and sum((size - 1) * step for size, step in axes) < 2**31
