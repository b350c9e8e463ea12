"""PL (Lee, 2013), as TSD's released code runs it: learn the predictions that are confident."""

from torch import Tensor

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.blocks import hard_cross_entropy


@register_method("pl")
class PseudoLabel(Method, defaults={"optim_lr": 1e-4}):
    class Options(cuplot_plugin.Options):
        node = "PL"

        threshold: float = option(
            0.9,
            "Learn predictions more likely than this.",
            least=0,
            most=1,
            search=[0.5, 0.7, 0.9, 0.95],
        )

    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        logits = stage.logits[stage.admitted]
        confident = logits[logits.softmax(1).amax(1) > self.options.threshold]
        return hard_cross_entropy(confident).mean() if len(confident) else None
