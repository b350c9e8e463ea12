"""SHOT-IM (Liang et al., 2020), online, as TSD's released code runs it."""

from torch import Tensor

from cuplot_plugin import Method, Stage, register_method
from cuplot_plugin.blocks import entropy


@register_method("shot_im")
class ShotIm(Method, defaults={"optim_lr": 1e-4}):
    """Make each prediction confident, and their mean diverse. Every layer but the head learns."""

    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()

    def begin_batch(self, images: Tensor) -> None:
        self.head_for(images).freeze()

    def loss_calculation(self, stage: Stage) -> Tensor:
        logits = stage.logits[stage.admitted]
        mean_probs = logits.softmax(1).mean(0)
        return entropy(logits).mean() + (mean_probs * (mean_probs + 1e-5).log()).sum()
