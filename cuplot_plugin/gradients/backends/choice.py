"""Choosing a back end for each layer. A Triton kernel is used only once it has matched PyTorch."""

import warnings
from collections.abc import Hashable
from importlib.util import find_spec

import torch
from torch import Tensor

from cuplot_plugin.base.errors import InputError, first_line, unknown
from cuplot_plugin.gradients.backends import torch_backend
from cuplot_plugin.gradients.forms import Form

BACKENDS = ("auto", "torch", "triton")
# TF32 and half-precision products keep 8 to 11 bits. A wrong index is off by far more.
_TOLERANCE = 1e-2
_kernel_is_correct: dict[Hashable, bool] = {}  # The keys are the shapes and types of layers.


class Backend:
    """The user's choice of back end. Where a kernel fails, `auto` takes PyTorch instead."""

    def __init__(self, name: str) -> None:
        if name not in BACKENDS:
            raise unknown("back end", name, BACKENDS)
        self._name = name
        self.used: set[str] = set()

    def distances(self, form: Form, mean: bool) -> Tensor:
        """Return the (m,) distances ‖G − g_i‖₁ over one parameter. G is the mean or the sum."""
        result = None
        if self._name == "triton":
            result = _triton_distances(form, mean)
        elif self._name == "auto" and _can_use_triton(form.delta.device):
            result = _verified_triton_distances(form, mean)
        self.used.add("torch" if result is None else "triton")
        return torch_backend.distances(form, mean) if result is None else result


def _can_use_triton(device: torch.device) -> bool:
    return device.type == "cuda" and find_spec("triton") is not None


def _triton_distances(form: Form, mean: bool) -> Tensor | None:
    try:
        from cuplot_plugin.gradients.backends.triton_backend import distances
    except ImportError as error:
        message = "Triton is not installed. Install it, or use the back end torch."
        raise InputError(message) from error
    return distances(form, mean)


def _verified_triton_distances(form: Form, mean: bool) -> Tensor | None:
    """Return the kernel's distances, or None if it is not known to be right for such a layer."""
    key = tuple(
        (value.shape, value.stride(), value.dtype, value.device)
        if isinstance(value, Tensor)
        else value
        for value in vars(form).values()
    )
    if key in _kernel_is_correct:
        return _triton_distances(form, mean) if _kernel_is_correct[key] else None
    try:
        result = _triton_distances(form, mean)
    except Exception as error:  # A compiler, a driver or a card can fail in any way.
        _reject_kernel(key, f"failed ({first_line(error)})")
        return None
    if result is None:
        return None
    expected = torch_backend.distances(form, mean)
    if not (expected.isfinite().all() and expected.any()):
        return None  # A zero or NaN gradient proves nothing, so the check waits for another batch.
    if (result - expected).abs().max() <= _TOLERANCE * expected.max():
        _kernel_is_correct[key] = True
        return result
    _reject_kernel(key, "disagrees with PyTorch")
    return None


def _reject_kernel(key: Hashable, fault: str) -> None:
    if all(_kernel_is_correct.values()):  # Only the first fault gets a warning.
        warnings.warn(
            f"A Triton kernel {fault}. PyTorch scores such layers instead, so the results stay "
            "right. CURRICULUM.BACKEND torch skips the attempt.",
            RuntimeWarning,
            stacklevel=2,
        )
    _kernel_is_correct[key] = False
