"""Tent (Wang et al., 2021): minimise the entropy, through the normalisation layers."""

from torch import Tensor

from cuplot_plugin import Method, Stage, register_method
from cuplot_plugin.parts.come import Come, chosen_entropy


@register_method("tent")
class Tent(Method, takes=[Come]):
    def loss_calculation(self, stage: Stage) -> Tensor:
        return chosen_entropy(self.setting, stage.logits[stage.admitted]).mean()
