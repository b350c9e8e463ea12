"""REM (Han et al., 2025): the more of an object is hidden, the less sure a ViT should be of it."""

from itertools import combinations

import torch
from torch import Tensor

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.losses import cross_entropy, entropy
from cuplot_plugin.base.modules import at_least_float32, compute_logits
from cuplot_plugin.parts.reliable import freeze_top_layers
from cuplot_plugin.parts.tokens import class_attention, find_vit, only_patches


@register_method("rem")
class Rem(Method, repeats_whole=True):
    class Options(cuplot_plugin.Options):
        drop: float = option(
            0.1,
            "The share of patches that the first view loses. The second loses twice that.",
            above=0,
            below=0.5,
            search=[0.05, 0.1, 0.2],
        )
        rank_weight: float = option(1.0, "The weight of the order of the entropies.", least=0)

    def configure_model(self) -> None:
        super().configure_model()
        freeze_top_layers(self.model)
        find_vit(self.model)

    def begin_batch(self, images: Tensor) -> None:
        self._least_attended = class_attention(self.model, images).argsort(1)

    def loss_calculation(self, stage: Stage) -> Tensor:
        views, order = [stage.logits[stage.admitted]], self._least_attended[stage.admitted]
        for lost in (self.options.drop, 2 * self.options.drop):
            with only_patches(self.model, order[:, : max(1, int(order.shape[1] * (1 - lost)))]):
                views.append(compute_logits(self.model, stage.images[stage.admitted]))
        losses = [
            cross_entropy(less, more.detach())
            + self.options.rank_weight * (entropy(more) - entropy(less.detach())).relu()
            for more, less in combinations(map(at_least_float32, views), 2)
        ]
        return torch.stack(losses).sum(0).mean()
