"""ZeroSiam (Chen et al., 2025): minimise entropy behind a predictor, which absorbs any collapse."""

from typing import Any

from torch import Tensor

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks import cross_entropy
from cuplot_plugin.blocks.predictor import Predictor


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
        self._predictor = Predictor(device_of(self.model))

    def collect_params(self) -> list[dict[str, Any]]:
        lr = self.setting("OPTIM.LR") * self.options.predictor_scale
        return [
            {"params": super().collect_params()},
            {"params": [self._predictor.matrix], "lr": lr},
        ]

    def begin_batch(self, images: Tensor) -> None:
        head = self.head_for(images)  # From here on, each stage's own pass gives its features.
        self._predictor.initialise(head, images)

    def loss_calculation(self, stage: Stage) -> Tensor:
        """Return H(u) + KL(u ‖ p) + KL(p ‖ u). For a constant p, that is two cross-entropies."""
        logits = at_least_float32(stage.logits[stage.admitted])
        online, target = self._predictor(logits, stage.features[stage.admitted]), logits.detach()
        return (cross_entropy(target, online) + cross_entropy(online, target)).mean()
