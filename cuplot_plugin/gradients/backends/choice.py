"""Choosing a back end for each layer, and trusting a kernel only once it has been checked."""

import warnings
from collections.abc import Hashable
from dataclasses import fields
from importlib.util import find_spec

import torch
from torch import Tensor

from cuplot_plugin.base.errors import InputError, first_line, unknown
from cuplot_plugin.gradients.backends import torch_backend
from cuplot_plugin.gradients.forms import Form

BACKENDS = ("auto", "torch", "triton")
# TF32 and half-precision products keep 8 to 11 bits. A wrong index is off by far more.
_TOLERANCE = 1e-2
_verdicts: dict[Hashable, bool] = {}  # by layer shape: whether the kernel is right for it


class Backend:
    """`auto` falls back to PyTorch where a kernel fails; `triton` raises there instead."""

    def __init__(self, name: str) -> None:
        if name not in BACKENDS:
            raise unknown("back end", name, BACKENDS)
        self._name = name
        self.used: set[str] = set()

    def distances(self, form: Form, mean: bool) -> Tensor:
        """The (m,) distances ‖G − g_i‖₁ over one parameter."""
        if self._name == "triton":
            return self._with_triton(form, mean)
        if self._name == "torch" or not _triton_serves(form.delta.device):
            return self._with_pytorch(form, mean)
        shape = _shape_of(form)
        if shape not in _verdicts:
            return self._with_check(form, mean, shape)
        return (self._with_triton if _verdicts[shape] else self._with_pytorch)(form, mean)

    def _with_pytorch(self, form: Form, mean: bool) -> Tensor:
        self.used.add("torch")
        return torch_backend.distances(form, mean)

    def _with_triton(self, form: Form, mean: bool) -> Tensor:
        result = _triton_distances(form, mean)
        if result is None:
            return self._with_pytorch(form, mean)
        self.used.add("triton")
        return result

    def _with_check(self, form: Form, mean: bool, shape: Hashable) -> Tensor:
        expected = torch_backend.distances(form, mean)
        try:
            result = _triton_distances(form, mean)
        except Exception as error:  # a compiler, a driver or a card can fail in any way
            result = None
            _distrust(shape, f"failed ({first_line(error)})")
        if result is not None and expected.isfinite().all() and expected.any():
            if (result - expected).abs().max() <= _TOLERANCE * expected.max():
                _verdicts[shape] = True
                self.used.add("triton")
                return result
            _distrust(shape, "disagrees with PyTorch")
        self.used.add("torch")  # with a zero or NaN gradient, the check waits for another batch
        return expected


def _triton_serves(device: torch.device) -> bool:
    return device.type == "cuda" and find_spec("triton") is not None


def _triton_distances(form: Form, mean: bool) -> Tensor | None:
    try:
        from cuplot_plugin.gradients.backends.triton_backend import distances
    except ImportError as error:
        raise InputError(
            "Triton is not installed. Install it, or use the back end torch."
        ) from error
    return distances(form, mean)


def _distrust(shape: Hashable, fault: str) -> None:
    if all(_verdicts.values()):
        warnings.warn(
            f"A Triton kernel {fault}. PyTorch scores such layers instead, so the results stay "
            "right. CURRICULUM.BACKEND torch skips the attempt.",
            RuntimeWarning,
            stacklevel=2,
        )
    _verdicts[shape] = False


def _shape_of(form: Form) -> Hashable:
    values = (getattr(form, field.name) for field in fields(form))
    return tuple(
        (v.shape, v.stride(), v.dtype, v.device) if isinstance(v, Tensor) else v for v in values
    )
