"""Tent (Wang et al., 2021): minimise the entropy, through the normalisation layers."""

from torch import Tensor

from cuplot_plugin._losses import entropy
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._method import Method
from cuplot_plugin.methods._registry import register


@register("tent")
class Tent(Method):
    def loss_calculation(self, stage: Stage) -> Tensor:
        return entropy(stage.logits[stage.admitted]).mean()
