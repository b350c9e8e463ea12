"""BatchNorm statistics between the source's and a batch's, with nothing put into the model."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.parts.statistics import batch_norm_layers


class BlendedStatistics(nn.Module):
    latest: Tensor  # (2, all layers' channels): the means and variances that were last blended

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        channels = sum(map(len, _source_means(model)))
        like = next(model.parameters(), torch.empty(0))
        self.register_buffer("latest", like.new_zeros(2, channels))

    @property
    def has_layers(self) -> bool:
        return self.latest.numel() > 0

    def in_use(self, model: nn.Module, share: float | None) -> AbstractContextManager[Any]:
        """Layers take this share of the batch's statistics; with None, the latest blend."""
        if share == 0:
            return nullcontext()
        means = _source_means(model)
        kept = self.latest.split([len(mean) for mean in means], 1)
        return _Blend(dict(zip(means, kept, strict=True)), share)


def _source_means(model: nn.Module) -> list[Tensor]:
    means = (layer.running_mean for layer in batch_norm_layers(model))
    return [mean for mean in means if mean is not None]


class _Blend(TorchFunctionMode):
    """It replaces the call, and so serves a subclass that goes on to an activation."""

    def __init__(self, kept: dict[Tensor, Tensor], share: float | None) -> None:
        super().__init__()
        self._kept, self._share = kept, share

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is F.batch_norm and args[1] in self._kept:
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
        kept = self._kept[mean]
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
        kept.copy_(torch.stack([mean, variance]).detach().nan_to_num(0, 0, 0))
        return output
