"""Wrappers for exported networks. They have no hooks, so any exporter can trace them."""

from typing import Any

import torch
from torch import Tensor, nn


def with_logits(output: Any, logits: Tensor) -> Any:
    """Return a model's output with other logits, in its own type, such as Hugging Face's."""
    if isinstance(output, Tensor):
        return logits
    if isinstance(output, tuple):
        return output._replace(logits=logits)  # type: ignore[attr-defined]
    output.logits = logits
    return output


class LogitOffset(nn.Module):
    """Adds a (c,) `offset` to a network's logits."""

    offset: Tensor

    def __init__(self, network: nn.Module, offset: Tensor) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("offset", offset)

    def forward(self, images: Tensor) -> Any:
        output = self.network(images)
        return with_logits(output, getattr(output, "logits", output) + self.offset)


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
