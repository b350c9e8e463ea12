"""BatchNorm statistics between the source's and a batch's, with nothing left in the model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.parts.statistics import batch_norm_layers, fix_statistics


class BlendedStatistics(nn.Module):
    latest: Tensor  # (2, all layers' channels): the means and variances that were last blended

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        channels = sum(layer.num_features for layer in _with_statistics(model))
        like = next(model.parameters(), torch.empty(0))
        self.register_buffer("latest", like.new_zeros(2, channels))

    @property
    def has_layers(self) -> bool:
        return self.latest.numel() > 0

    @contextmanager
    def in_use(self, model: nn.Module, share: float | None, keep: bool = True) -> Iterator[None]:
        """Layers take this share of the batch's statistics; with None, the latest blend.

        A backward pass needs it too, without `keep`, since checkpointing runs layers again.
        """
        with ExitStack() as hooks:
            if share != 0:
                layers = _with_statistics(model)
                parts = self.latest.split([layer.num_features for layer in layers], 1)
                for layer, kept in zip(layers, parts, strict=True):
                    blend = _Blend(kept if keep else kept.clone(), share)
                    hooks.enter_context(layer.register_forward_pre_hook(blend.begin))
                    hooks.enter_context(layer.register_forward_hook(blend.end, always_call=True))
            yield

    def bake_into(self, model: nn.Module) -> None:
        """Make the latest blend its running statistics."""
        layers = _with_statistics(model)
        parts = self.latest.split([layer.num_features for layer in layers], 1)
        for layer, (mean, variance) in zip(layers, parts, strict=True):
            fix_statistics(layer, mean, variance)


def _with_statistics(model: nn.Module) -> list[Any]:
    return [layer for layer in batch_norm_layers(model) if layer.running_mean is not None]


class _Blend(TorchFunctionMode):
    """It replaces a layer's call, and so serves a subclass that goes on to an activation."""

    def __init__(self, kept: Tensor, share: float | None) -> None:
        super().__init__()
        self._kept, self._share, self._calls = kept, share, 0

    def begin(self, *_: Any) -> None:
        self.__enter__()

    def end(self, *_: Any) -> None:
        self.__exit__(None, None, None)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is F.batch_norm:
            return self._normalise(*args, **kwargs or {})
        return func(*args, **kwargs or {})

    def _normalise(
        self,
        x: Tensor,
        mean: Tensor,
        variance: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
        **_: Any,
    ) -> Tensor:
        kept, source = self._kept, (mean, variance)
        if self._share is None:
            return F.batch_norm(x, kept[0], kept[1], weight, bias, eps=eps)
        if self._share == 1:  # the fused kernel, which at momentum 1 leaves its statistics behind
            mean, variance = mean.clone(), variance.clone()
            output = F.batch_norm(x, mean, variance, weight, bias, True, 1.0, eps)
        else:
            wide, axes = at_least_float32(x), [0, *range(2, x.dim())]
            own_mean = wide.mean(axes, keepdim=True)
            own_variance = (wide - own_mean).square().mean(axes)
            mean = mean.lerp(own_mean.flatten(), self._share)
            variance = variance.lerp(own_variance, self._share)
            scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
            shift = (0 if bias is None else bias) - mean * scale
            output = shift.view_as(own_mean).addcmul(wide, scale.view_as(own_mean)).to(x.dtype)
            if x.dim() < 4 or not x.movedim(1, -1).is_contiguous():  # as torch lays it out
                output = output.contiguous()
        # No one blend suits a layer that is called twice.
        kept.copy_(
            torch.stack(source if self._calls else (mean, variance)).detach().nan_to_num(0, 0, 0)
        )
        self._calls += 1
        return output
