"""Casting a batch to the model's device, precision and memory format."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cuplot_plugin.base.compat import HAS_CHANNELS_LAST_GROUP_NORM, is_autocast_enabled
from cuplot_plugin.base.modules import accepts, device_of

HALF_TYPES = (torch.float16, torch.bfloat16)


class InputCaster:
    """Applies a method's MIXED_PRECISION and CHANNELS_LAST settings."""

    def __init__(self, mixed_precision: bool, channels_last: bool) -> None:
        self._mixed_precision, self._channels_last = mixed_precision, channels_last
        self._original_half_type: torch.dtype | None = None
        self._supports_channels_last: dict[str, bool] = {}  # This is found once for each device.

    def upcast_weights(self, model: nn.Module) -> None:
        """Make half-precision weights float32, since they would round small steps away.

        The model still computes in its half type, under `autocast`.
        """
        self._original_half_type = _half_type(model)
        if self._original_half_type:
            model.float().register_forward_pre_hook(upcast_inputs, with_kwargs=True)

    def cast(self, model: nn.Module, images: Tensor) -> Tensor:
        """Return the images on the model's device, and in its floating-point type."""
        if images.device.type == "cpu":  # DataParallel, which we remove, would have moved them.
            images = images.to(device_of(model))
        if self._original_half_type:
            return _upcast(images)
        first_type = next((p.dtype for p in model.parameters() if p.is_floating_point()), None)
        dtype = _half_type(model) or first_type  # A model that does not learn stays in half.
        return images.to(dtype) if dtype and images.is_floating_point() else images

    def to_memory_format(self, model: nn.Module, images: Tensor) -> Tensor:
        """Return the images channels-last, if that is wanted and is safe with this model.

        Convolutions follow their input's format, so the user's weights can keep theirs.
        """
        if images.dim() != 4 or (images.is_contiguous() and not self._channels_last):
            return images
        device = images.device.type
        if device not in self._supports_channels_last:
            is_supported = supports_channels_last(model, images)
            if not is_supported and not accepts(model, images.contiguous()):
                return images  # This batch fails in any format, so it shows nothing.
            self._supports_channels_last[device] = is_supported
        if not self._supports_channels_last[device]:
            return images.contiguous()
        if self._channels_last:
            return images.contiguous(memory_format=torch.channels_last)
        return images

    def autocast(self, device_type: str) -> torch.autocast:
        """Return our autocast or the caller's, without the cache, whose casts outlive a step."""
        half_type = self._original_half_type
        enabled = self._mixed_precision or bool(half_type) or is_autocast_enabled(device_type)
        return torch.autocast(device_type, half_type, enabled, cache_enabled=False)


def supports_channels_last(model: nn.Module, images: Tensor) -> bool:
    """Return whether the model runs, and gets correct gradients, on channels-last images."""
    device = images.device.type
    if device == "mps":  # It is no faster there, and some backward passes fail.
        return False
    has_group_norm = any(isinstance(layer, nn.GroupNorm) for layer in model.modules())
    if device == "cpu" and has_group_norm and not HAS_CHANNELS_LAST_GROUP_NORM:
        return False
    with _PaddedPoolingDetector() as detector:
        runs = accepts(model, images.contiguous(memory_format=torch.channels_last))
    # On CUDA, the channels-last backward pass of padded average pooling gives wrong gradients
    # (pytorch#107201 and #188344). Inception and ResNeSt have such layers.
    return runs and not (device == "cuda" and detector.found)


class _PaddedPoolingDetector(TorchFunctionMode):
    """Notices a call of `avg_pool2d` with padding, whether or not a module makes it."""

    found = False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.avg_pool2d:
            padding = args[3] if len(args) > 3 else kwargs.get("padding", 0)
            self.found |= any(padding) if isinstance(padding, Sequence) else padding != 0
        return func(*args, **kwargs)


def upcast_inputs(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keep the user's own calls with half inputs working. It is a pre-hook of an upcast model."""
    if _half_type(model):  # The user has converted the model back.
        return None
    return tuple(map(_upcast, args)), {name: _upcast(value) for name, value in kwargs.items()}


def _half_type(model: nn.Module) -> torch.dtype | None:
    return next((p.dtype for p in model.parameters() if p.dtype in HALF_TYPES), None)


def _upcast(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in HALF_TYPES else value
