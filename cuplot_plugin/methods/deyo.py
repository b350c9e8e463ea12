"""DeYO (Lee et al., 2024): minimise the entropy of predictions that rest on an object's shape."""

import math
from typing import Any

import torch
from torch import Tensor

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.parts.come import Come, chosen_entropy
from cuplot_plugin.parts.destroy import occlude, shuffle_pixels, shuffle_tiles
from cuplot_plugin.parts.reliable import entropy_margin, freeze_top_layers, in_nats


def _occludes(options: Any) -> bool:
    return bool(options.aug_type == "occ")


@register_method("deyo")
class Deyo(Method, takes=[Come]):
    class Options(cuplot_plugin.Options):
        margin: float = option(
            0.5,
            "Learn samples whose entropy is below this × ln(classes).",
            least=0,
            search=[0.4, 0.5, 0.7],
        )
        plpd: float = option(
            0.2,
            "Learn predictions that lose more probability than this when shape is destroyed.",
            search=[0.1, 0.2, 0.3],
        )
        margin_e0: float = entropy_margin(only_if=lambda o: o.reweight_ent)
        reweight_ent: bool = option(True, "Weight a sample by exp(E₀ − its entropy).")
        reweight_plpd: bool = option(True, "Weight a sample by exp(the probability that it lost).")
        aug_type: str = option(
            "patch", "How shape is destroyed.", choices=("patch", "pixel", "occ")
        )
        patch_len: int = option(
            4,
            "For patch, the number of tiles along a side.",
            least=1,
            only_if=lambda o: o.aug_type == "patch",
        )
        occlusion_size: int = option(
            112, "For occ, the side of the covered square.", least=1, only_if=_occludes
        )
        row_start: int = option(56, "For occ, the square's first row.", least=0, only_if=_occludes)
        column_start: int = option(
            56, "For occ, the square's first column.", least=0, only_if=_occludes
        )

    def configure_model(self) -> None:
        super().configure_model()
        freeze_top_layers(self.model)

    def begin_batch(self, images: Tensor) -> None:
        if (
            self.options.aug_type != "pixel"
        ):  # refuse a misfit now, not once a sample passes the filter
            self._destroy(images[:0])

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        own, nats = self.options, math.log(stage.logits.shape[1])
        entropies = chosen_entropy(self.setting, stage.logits)
        sure = stage.admitted[entropies[stage.admitted] < own.margin * nats]
        if not len(sure):
            return None
        confidence, predicted = stage.logits[sure].detach().softmax(1).max(1, keepdim=True)
        # Only these are forwarded, so they have batch statistics of their own, as released.
        shapeless = self.predict_as_is(self._destroy(stage.images[sure])).softmax(1)
        lost = (confidence - shapeless.gather(1, predicted)).squeeze(1)
        entropies, lost = entropies[sure][lost > own.plpd], lost[lost > own.plpd]
        if not len(lost):
            return None
        if not (own.reweight_ent or own.reweight_plpd):
            return entropies.mean()
        by_entropy = torch.exp(in_nats(self.options.margin_e0, stage.logits) - entropies.detach())
        return (entropies * (own.reweight_ent * by_entropy + own.reweight_plpd * lost.exp())).mean()

    def _destroy(self, images: Tensor) -> Tensor:
        own = self.options
        if own.aug_type == "pixel":
            return shuffle_pixels(images, self.generator)
        if own.aug_type == "occ":
            return occlude(images, own.row_start, own.column_start, own.occlusion_size)
        return shuffle_tiles(images, own.patch_len, self.generator)
