"""α-BN: BatchNorm with the statistics (1 − α) × the source's + α × the batch's."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.blocks.batch_norm import (
    BatchNormCall,
    intercept_batch_norm,
    layers_with_source_statistics,
    set_statistics,
)


class AlphaBatchNorm(nn.Module):
    """It leaves the model's own buffers alone, and remembers the statistics that it last used."""

    latest: Tensor  # (2, all layers' channels): the means and the variances

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        channels = sum(layer.num_features for layer in layers_with_source_statistics(model))
        like = next(model.parameters(), torch.empty(0))
        self.register_buffer("latest", like.new_zeros(2, channels))

    @property
    def has_layers(self) -> bool:
        return self.latest.numel() > 0

    def mixing(
        self, model: nn.Module, alpha: float, remember: bool = True
    ) -> AbstractContextManager[None]:
        """Return a block in which the model's layers mix in this much of the batch's statistics."""
        if alpha == 0:
            return nullcontext()
        latest, called = self._latest_by_layer(model), set[nn.Module]()

        def normalise(call: BatchNormCall) -> Tensor:
            source = call.running_mean, call.running_var
            if (
                alpha == 1
            ):  # At momentum 1, the fused kernel leaves the batch's statistics in these.
                mean, variance = source[0].clone(), source[1].clone()
                output = F.batch_norm(
                    call.input, mean, variance, call.weight, call.bias, True, 1.0, call.eps
                )
            else:
                mean, variance = call.batch_statistics()
                mean, variance = source[0].lerp(mean, alpha), source[1].lerp(variance, alpha)
                output = call.normalise(mean, variance)
            if remember:  # No one mixture suits a layer that is called twice.
                statistics = torch.stack(source if call.layer in called else (mean, variance))
                latest[call.layer].copy_(statistics.detach().nan_to_num(0, 0, 0))
                called.add(call.layer)
            return output

        return intercept_batch_norm(latest, normalise)

    def reusing_latest(self, model: nn.Module) -> AbstractContextManager[None]:
        """Return a block in which the model's layers use the statistics that were last mixed."""
        latest = self._latest_by_layer(model)
        return intercept_batch_norm(latest, lambda call: call.normalise(*latest[call.layer]))

    def write_latest_to(self, model: nn.Module) -> None:
        """Make the statistics that were last mixed the model's running statistics."""
        for layer, (mean, variance) in self._latest_by_layer(model).items():
            set_statistics(layer, mean, variance)

    def _latest_by_layer(self, model: nn.Module) -> dict[Any, Tensor]:
        layers = layers_with_source_statistics(model)
        parts = self.latest.split([layer.num_features for layer in layers], 1)
        return dict(zip(layers, parts, strict=True))
