"""DeYO (Lee et al., 2024): minimise the entropy of predictions that rest on an object's shape."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cuplot_plugin._losses import entropy
from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._destroy import occlude, shuffle_pixels, shuffle_tiles
from cuplot_plugin.methods._method import Method
from cuplot_plugin.methods._registry import register
from cuplot_plugin.methods._reliable import Margin, freeze_top_layers


@dataclass(frozen=True)
class DeyoOptions(Options):
    node = "DEYO"

    margin: float = option(0.5, "Keep entropies below this × ln c.", least=0)
    plpd: float = option(0.2, "Keep predictions that lose more than this with the shape destroyed.")
    reweight_ent: bool = option(True, "Weight by exp(E₀ − H).")
    reweight_plpd: bool = option(True, "Weight by exp(Δ), the probability lost.")
    aug_type: str = option("patch", "How shape is destroyed.", choices=("patch", "pixel", "occ"))
    patch_len: int = option(4, "patch: tiles along a side.", least=1)
    occlusion_size: int = option(112, "occ: the covered square's side.", least=1)
    row_start: int = option(56, "occ: its first row.", least=0)
    column_start: int = option(56, "occ: its first column.", least=0)


@register("deyo")
class Deyo(Method):
    _option_groups = (*Method._option_groups, Margin, DeyoOptions)

    def configure_model(self) -> None:
        super().configure_model()
        freeze_top_layers(self.model)

    def begin_batch(self, images: Tensor) -> None:
        own = self._group(DeyoOptions)
        if own.aug_type != "pixel":  # refuse a misfit now, not once a sample passes the filter
            self._destroy(images[:0], own)

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        own, nats = self._group(DeyoOptions), math.log(stage.logits.shape[1])
        entropies = entropy(stage.logits)
        sure = stage.admitted[entropies[stage.admitted] < own.margin * nats]
        if not len(sure):
            return None
        confidence, predicted = stage.logits[sure].detach().softmax(1).max(1, keepdim=True)
        # Only these are forwarded, so they have batch statistics of their own, as released.
        shapeless = self._predict(self._destroy(stage.images[sure], own)).softmax(1)
        lost = (confidence - shapeless.gather(1, predicted)).squeeze(1)
        entropies, lost = entropies[sure][lost > own.plpd], lost[lost > own.plpd]
        if not len(lost):
            return None
        if not (own.reweight_ent or own.reweight_plpd):
            return entropies.mean()
        by_entropy = torch.exp(self._group(Margin).nats(stage.logits) - entropies.detach())
        return (entropies * (own.reweight_ent * by_entropy + own.reweight_plpd * lost.exp())).mean()

    def _destroy(self, images: Tensor, own: DeyoOptions) -> Tensor:
        if own.aug_type == "pixel":
            return shuffle_pixels(images, self.generator)
        if own.aug_type == "occ":
            return occlude(images, own.row_start, own.column_start, own.occlusion_size)
        return shuffle_tiles(images, own.patch_len, self.generator)
