"""RMT's contrastive term: a feature, its augmented view and its nearest prototype are one thing."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin._losses import contrastive
from cuplot_plugin._options import Options, option
from cuplot_plugin.methods._state import Growing


@dataclass(frozen=True)
class ContrastOptions(Options):
    node = "CONTRAST"

    temperature: float = option(0.1, "Of RMT's contrastive term.", above=0)
    projection_dim: int = option(128, "The width of its projector.", least=1)


class Contrast(Growing):
    prototypes: Tensor  # (c, r)

    def __init__(self, options: ContrastOptions, device: torch.device) -> None:
        super().__init__()
        self._options = options
        self.register_buffer("prototypes", torch.empty(0, device=device))
        self.inner, self.inner_bias, self.outer, self.outer_bias = (
            nn.Parameter(torch.empty(0, device=device)) for _ in range(4)
        )

    @property
    def has_started(self) -> bool:
        return len(self.prototypes) > 0

    def start(self, prototypes: Tensor, generator: torch.Generator) -> None:
        """Draw the projector's two layers as nn.Linear does."""
        self.prototypes, width = prototypes, self._options.projection_dim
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
            return contrastive(projected, self._options.temperature).mean()
