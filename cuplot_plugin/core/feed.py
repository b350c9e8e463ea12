"""How images reach the model: its device, its precision and its memory layout."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.compat import HAS_CHANNELS_LAST_GROUP_NORM, is_autocast_enabled
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import accepts, device_of

_HALVES = (torch.float16, torch.bfloat16)


class Feed:
    def __init__(self, mixed_precision: bool, channels_last: bool) -> None:
        self._mixed_precision = mixed_precision
        self._channels_last = None if channels_last else False  # None until the model is tried
        self._half: torch.dtype | None = None  # the type that the weights had, if we widened them

    @property
    def needs_loss_scale(self) -> bool:
        return self._mixed_precision or self._half == torch.float16

    def widen(self, model: nn.Module) -> None:
        """Half weights would round small steps away. They become float32, and compute in half."""
        self._half = _half_type(model)
        if self._half:
            model.float().register_forward_pre_hook(widen_inputs, with_kwargs=True)

    def converted(self, model: nn.Module, images: Tensor) -> Tensor:
        if images.device.type == "cpu":  # DataParallel, which is gone, would have moved them
            images = images.to(device_of(model))
        if self._half:
            return _widened(images)
        own = next((p.dtype for p in model.parameters() if p.is_floating_point()), None)
        own = _half_type(model) or own  # which a model keeps if it does not learn
        return images.to(own) if own and images.is_floating_point() else images

    def laid_out(self, model: nn.Module, images: Tensor) -> Tensor:
        if self._channels_last is False or images.dim() != 4:
            return images
        # Only the input: convolutions follow its layout, so the user's weights can keep theirs.
        converted = images.contiguous(memory_format=torch.channels_last)
        if self._channels_last is None:
            self._channels_last = not _would_crash(model, images) and accepts(model, converted)
        return converted if self._channels_last else images

    def autocast(self, device_type: str) -> torch.autocast:
        """Ours or the caller's, but never with the cache: its casts would outlive a step."""
        enabled = self._mixed_precision or bool(self._half) or is_autocast_enabled(device_type)
        return torch.autocast(device_type, self._half, enabled, cache_enabled=False)


def refuse_narrowing(convert: Callable[[Tensor], Tensor]) -> None:
    if convert(torch.zeros(1)).dtype in _HALVES:
        raise InputError(
            "A method's state must stay in float32. Convert the model before you call adapt, or "
            "pass mixed_precision=True."
        )


def _would_crash(model: nn.Module, images: Tensor) -> bool:
    if HAS_CHANNELS_LAST_GROUP_NORM or images.device.type != "cpu":
        return False
    return any(isinstance(layer, nn.GroupNorm) for layer in model.modules())


def _half_type(model: nn.Module) -> torch.dtype | None:
    return next((p.dtype for p in model.parameters() if p.dtype in _HALVES), None)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALVES else value


def widen_inputs(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The user's own calls, with half inputs, go on working."""
    if _half_type(model):  # narrowed again
        return None
    return tuple(map(_widened, args)), {name: _widened(value) for name, value in kwargs.items()}
