"""ZeroSiam (Chen et al., 2025): entropy behind a predictor, which takes up any collapse."""

from typing import Any

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.losses import cross_entropy
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.parts.state import Growing


class _Predictor(Growing):
    """P, which starts as the identity, and the head's (c, r) slopes."""

    slopes: Tensor

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.empty(0, device=device))
        self.register_buffer("slopes", torch.empty(0, device=device))

    def start(self, slopes: Tensor) -> None:
        self.slopes, self.matrix.data = slopes, torch.eye(slopes.shape[1]).to(slopes)

    def forward(self, logits: Tensor, features: Tensor) -> Tensor:
        """The logits that P z would have got."""
        with torch.autocast(logits.device.type, enabled=False):
            return logits + (features @ self.matrix.T - features) @ self.slopes.T


@register_method("zerosiam")
class Zerosiam(Method):
    class Options(cuplot_plugin.Options):
        predictor_scale: float = option(
            1.0,
            "The predictor's learning rate, as a multiple of OPTIM.LR.",
            least=0,
            search=[0.1, 1.0, 10.0],
        )

    def make_parts(self) -> None:
        self._predictor = _Predictor(device_of(self.model))

    def collect_params(self) -> list[dict[str, Any]]:
        rate = self.setting("OPTIM.LR") * self.options.predictor_scale
        return [
            {"params": super().collect_params()},
            {"params": [self._predictor.matrix], "lr": rate},
        ]

    def begin_batch(self, images: Tensor) -> None:
        head = self.head_for(images)  # so that each stage's own pass gives its features
        if not len(self._predictor.slopes):
            self._predictor.start(head.slopes(images))

    def loss_calculation(self, stage: Stage) -> Tensor:
        """H(u) + KL(u ‖ p) + KL(p ‖ u) for a constant p, which is two cross-entropies."""
        logits = at_least_float32(stage.logits[stage.admitted])
        online, target = self._predictor(logits, stage.features[stage.admitted]), logits.detach()
        return (cross_entropy(target, online) + cross_entropy(online, target)).mean()
