"""A model in half precision. Its weights would round small steps away, so they are widened."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin._errors import InputError

_HALVES = (torch.float16, torch.bfloat16)


def half_type(model: nn.Module) -> torch.dtype | None:
    return next((p.dtype for p in model.parameters() if p.dtype in _HALVES), None)


def refuse_narrowing(convert: Callable[[Tensor], Tensor]) -> None:
    if convert(torch.zeros(1)).dtype in _HALVES:
        raise InputError(
            "A method's state must stay in float32. Convert the model before you call adapt, or "
            "pass mixed_precision=True."
        )


def widen(model: nn.Module) -> torch.dtype | None:
    """Make its weights float32, in place. Returns the half type that it had, to compute in."""
    if half := half_type(model):
        model.float().register_forward_pre_hook(_widen_inputs, with_kwargs=True)
    return half


def widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALVES else value


def _widen_inputs(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The user's own calls, with half inputs, go on working."""
    if half_type(model):  # narrowed again
        return None
    return tuple(map(widened, args)), {name: widened(value) for name, value in kwargs.items()}
