"""Tent (Wang et al., 2021): minimise the entropy, through the normalisation layers.

`Method.configure_model` makes those layers learn, and makes BatchNorm use the batch's statistics.
"""

from torch import Tensor

from cuplot_plugin import Method, Stage, register_method
from cuplot_plugin.blocks.selection import ComeOptions, entropy_or_come


@register_method("tent")
class Tent(Method, takes=[ComeOptions]):
    def loss_calculation(self, stage: Stage) -> Tensor:
        return entropy_or_come(stage.logits[stage.admitted], self.setting("COME.ENABLED")).mean()
