"""A method of your own: widen the gap between each sample's two likeliest classes.

cuplot run --cfg cifar100_c/tent.yaml MODEL.ADAPTATION examples/margin.py:Margin MARGIN.GAMMA 3
"""

from torch import Tensor

import cuplot_plugin


class Margin(cuplot_plugin.Method):
    class Options(cuplot_plugin.Options):  # These are keys under MARGIN, and keywords of adapt.
        gamma: float = cuplot_plugin.option(1.0, "The margin's weight.", least=0, search=(0.1, 10))
        diverse: bool = cuplot_plugin.option(True, "Spread the classes.", search=[True, False])

    def loss_calculation(self, stage: cuplot_plugin.Stage) -> Tensor:
        probs = stage.logits[stage.admitted].softmax(1)
        first, second = probs.topk(2).values.unbind(1)
        loss = -self.options.gamma * (first - second).mean()
        if self.options.diverse:
            mean = probs.mean(0)
            loss = loss + (mean * (mean + 1e-5).log()).sum()
        return loss
