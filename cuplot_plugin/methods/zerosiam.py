"""ZeroSiam (Chen et al., 2025): minimise entropy behind a predictor, which absorbs any collapse."""

from typing import Any

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks import cross_entropy
from cuplot_plugin.blocks.state import LazyModule


class _Predictor(LazyModule):
    """A matrix P between the features and the head, which starts as the identity."""

    jacobian: Tensor  # (c, r): of the logits by the features

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.empty(0, device=device))
        self.register_buffer("jacobian", torch.empty(0, device=device))

    def initialise(self, jacobian: Tensor) -> None:
        self.jacobian, self.matrix.data = jacobian, torch.eye(jacobian.shape[1]).to(jacobian)

    def forward(self, logits: Tensor, features: Tensor) -> Tensor:
        """Return the logits that the head would give for P z."""
        with torch.autocast(logits.device.type, enabled=False):
            return logits + (features @ self.matrix.T - features) @ self.jacobian.T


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
        lr = self.setting("OPTIM.LR") * self.options.predictor_scale
        return [
            {"params": super().collect_params()},
            {"params": [self._predictor.matrix], "lr": lr},
        ]

    def begin_batch(self, images: Tensor) -> None:
        head = self.head_for(images)  # From here on, each stage's own pass gives its features.
        if not len(self._predictor.jacobian):
            self._predictor.initialise(head.slopes(images))

    def loss_calculation(self, stage: Stage) -> Tensor:
        """Return H(u) + KL(u ‖ p) + KL(p ‖ u). For a constant p, that is two cross-entropies."""
        logits = at_least_float32(stage.logits[stage.admitted])
        online, target = self._predictor(logits, stage.features[stage.admitted]), logits.detach()
        return (cross_entropy(target, online) + cross_entropy(online, target)).mean()
