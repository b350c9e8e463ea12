"""NEO (Murphy et al., 2025): subtract the test features' mean before the head.

The head is linear, so this subtracts from the logits what the mean feature adds to them.
"""

from typing import Any

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Adapter, option, register_method
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks import LazyBuffer
from cuplot_plugin.blocks.wrappers import LogitSum


@register_method("neo")
class Neo(Adapter, predicts="after"):
    class Options(cuplot_plugin.Options):
        rate: float = option(
            0.0,
            "For continual streams: a batch's share of the mean, which starts at 0. The released "
            "value is 0.1. 0: all samples so far count alike.",
            least=0,
            most=1,
            search=[0.0, 0.1, 0.3, 1.0],
        )

    _count: Tensor  # of the samples so far

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._offset = LazyBuffer(device_of(self.model))  # (c,): what the mean adds to the logits
        self._jacobian: Tensor | None = None  # (c, r): of the head, which never changes
        self.register_buffer("_count", torch.tensor(0))

    @torch.no_grad()
    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        head = self.head_for(images)
        if self._jacobian is None:
            self._jacobian = head.slopes(images)
        logits, features = head.forward(images)
        before = self._centre(logits)
        batch_offset = (self._jacobian.to(features) * features.mean(0)).sum(1)
        if batch_offset.isfinite().all():
            self._count += len(images)
            weight = self.options.rate or len(images) / int(self._count)
            earlier = self._offset.value if self._offset.is_set else 0
            self._offset.value = batch_offset * weight + earlier * (1 - weight)
        return before if self.status().predicts == "before" else self._centre(logits)

    def predict_as_is(self, images: Tensor) -> Tensor:
        return self._centre(super().predict_as_is(images))

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        if not self._offset.is_set:
            return self.model
        return LogitSum(self.model, offset=-self._offset.value)

    def _centre(self, logits: Tensor) -> Tensor:
        return at_least_float32(logits) - (self._offset.value if self._offset.is_set else 0)
