"""Tent (Wang et al., 2021): minimise the entropy, through the normalisation layers."""

from torch import Tensor

from cuplot_plugin import Method, Stage, register_method
from cuplot_plugin.base.losses import entropy


@register_method("tent")
class Tent(Method):
    def loss_calculation(self, stage: Stage) -> Tensor:
        return entropy(stage.logits[stage.admitted]).mean()
