"""RMT's contrastive term: a feature, its augmented view and its nearest prototype are one thing."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.losses import contrastive
from cuplot_plugin.parts.state import Growing


class Contrast(Growing):
    prototypes: Tensor  # (c, r)

    def __init__(self, temperature: float, width: int, device: torch.device) -> None:
        super().__init__()
        self._temperature, self._width = temperature, width
        self.register_buffer("prototypes", torch.empty(0, device=device))
        self.inner, self.inner_bias, self.outer, self.outer_bias = (
            nn.Parameter(torch.empty(0, device=device)) for _ in range(4)
        )

    @property
    def has_started(self) -> bool:
        return len(self.prototypes) > 0

    def start(self, prototypes: Tensor, generator: torch.Generator) -> None:
        """Draw the projector's two layers as nn.Linear does."""
        self.prototypes, width = prototypes, self._width
        layers = (self.inner, self.inner_bias), (self.outer, self.outer_bias)
        for (weight, bias), inputs in zip(layers, (prototypes.shape[1], width), strict=True):
            for parameter, shape in ((weight, (width, inputs)), (bias, (width,))):
                drawn = (2 * torch.rand(shape, generator=generator) - 1) / inputs**0.5
                parameter.data = drawn.to(prototypes)

    def forward(self, features: Tensor, view_features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            nearest = (features.detach() @ F.normalize(self.prototypes).T).argmax(1)
            views = torch.stack([self.prototypes[nearest], features, view_features])
            hidden = F.linear(views, self.inner, self.inner_bias).relu()
            projected = F.linear(hidden, self.outer, self.outer_bias)
            return contrastive(projected, self._temperature).mean()
