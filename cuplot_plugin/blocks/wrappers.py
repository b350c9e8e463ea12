"""Wrappers for exported networks. They have no hooks, so any exporter can trace them."""

import torch
from torch import Tensor, nn


class LogitSum(nn.Module):
    """Adds its networks' logits, and then applies a (c,) `scale` and `offset` if they are given."""

    scale: Tensor | None
    offset: Tensor | None

    def __init__(
        self, *networks: nn.Module, scale: Tensor | None = None, offset: Tensor | None = None
    ) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.register_buffer("scale", scale)
        self.register_buffer("offset", offset)

    def forward(self, images: Tensor) -> Tensor:
        outputs = [network(images.clone()) for network in self.networks]
        first, *others = (getattr(output, "logits", output) for output in outputs)
        total = sum(others, first)
        if self.scale is not None:
            total = total * self.scale
        return total if self.offset is None else total + self.offset


class MirrorAverage(LogitSum):
    """Also averages the logits of an image and of its mirror image."""

    def forward(self, images: Tensor) -> Tensor:
        logits = super().forward(torch.cat([images, images.flip(3)]))
        return (logits[: images.shape[0]] + logits[images.shape[0] :]) / 2
