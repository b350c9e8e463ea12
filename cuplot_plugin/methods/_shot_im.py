"""SHOT-IM (Liang et al., 2020), online, as TSD's released code runs it."""

from typing import Any, ClassVar

from torch import Tensor

from cuplot_plugin._losses import entropy
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._extractor import ExtractorMethod
from cuplot_plugin.methods._registry import register


@register("shot_im")
class ShotIm(ExtractorMethod):
    """Make each prediction confident, and their mean diverse."""

    _defaults: ClassVar[dict[str, Any]] = {"optim_lr": 1e-4}  # TSD's, since all layers learn

    def loss_calculation(self, stage: Stage) -> Tensor:
        logits = stage.logits[stage.admitted]
        mean = logits.softmax(1).mean(0)  # of the admitted alone, or the rest would get a gradient
        return entropy(logits).mean() + (mean * (mean + 1e-5).log()).sum()
