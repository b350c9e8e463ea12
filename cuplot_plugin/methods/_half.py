"""A model in half precision. Its weights would round small steps away, so they are widened."""

from typing import Any

import torch
from torch import Tensor, nn

_HALVES = (torch.float16, torch.bfloat16)


def widen(model: nn.Module) -> torch.dtype | None:
    """Make its weights float32, in place. Returns the half type that it had, to compute in."""
    half = next((p.dtype for p in model.parameters() if p.dtype in _HALVES), None)
    if half is not None:
        model.float().register_forward_pre_hook(_widen_inputs, with_kwargs=True)
    return half


def widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALVES else value


def _widen_inputs(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The user's own calls, with half inputs, go on working."""
    if any(parameter.dtype in _HALVES for parameter in model.parameters()):  # narrowed again
        return None
    return tuple(map(widened, args)), {name: widened(value) for name, value in kwargs.items()}
