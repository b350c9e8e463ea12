"""Small wrappers for exports. They have no hooks and no state, so any exporter can trace them."""

from typing import Any

import torch
from torch import Tensor, nn


class Summed(nn.Module):
    """Of its networks' logits, as a tensor, times any (c,) `scale`."""

    scale: Tensor | None

    def __init__(self, *networks: nn.Module, scale: Tensor | None = None) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.register_buffer("scale", scale)

    def forward(self, images: Tensor) -> Any:
        outputs = [network(images.clone()) for network in self.networks]
        first, *others = (getattr(output, "logits", output) for output in outputs)
        total = sum(others, first)
        return total if self.scale is None else total * self.scale


class Mirrored(Summed):
    """The mean over an image and its mirror image."""

    def forward(self, images: Tensor) -> Any:
        logits = super().forward(torch.cat([images, images.flip(3)]))
        return (logits[: images.shape[0]] + logits[images.shape[0] :]) / 2


class Offset(Summed):
    """Its network's logits, plus (c,) values."""

    offset: Tensor

    def __init__(self, network: nn.Module, offset: Tensor) -> None:
        super().__init__(network)
        self.register_buffer("offset", offset)

    def forward(self, images: Tensor) -> Any:
        return super().forward(images) + self.offset
