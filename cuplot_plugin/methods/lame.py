"""LAME (Boudiaf et al., 2022): neighbours in a batch draw each other's predictions together."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Adapter, option, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import at_least_float32

_MOST_ROUNDS, _SETTLED = 100, 1e-8


@register_method("lame")
class Lame(Adapter):
    class Options(cuplot_plugin.Options):
        affinity: str = option(
            "rbf",
            "How near two samples' features count as.",
            choices=("rbf", "kNN", "linear"),
            search=["rbf", "kNN", "linear"],
        )
        knn: int = option(
            5,
            "For kNN, the neighbours; for rbf, which one's mean distance is the width.",
            least=1,
            search=[1, 3, 5],
            only_if=lambda o: o.affinity != "linear",
        )
        force_symmetry: bool = option(
            False, "Average kNN's affinities both ways.", only_if=lambda o: o.affinity == "kNN"
        )

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        logits, features = self.head_for(images).forward(images)
        with torch.autocast(images.device.type, enabled=False):
            own = (at_least_float32(logits).softmax(1) + 1e-10).log()
            affinity = self._affinity(F.normalize(features))
            result, energy = own.log_softmax(1), math.inf
            for number in range(_MOST_ROUNDS):
                drawn = own + affinity @ result.exp()
                result, before = drawn.log_softmax(1), energy
                energy = float((result.exp() * (result - drawn)).sum())
                if number > 1 and not abs(energy - before) > _SETTLED * abs(before):
                    break
        return result

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        raise InputError(
            "LAME learns nothing, and changes a prediction by the rest of its batch, which no "
            "plain model does. Serve with predict(), or adapt with another method."
        )

    def _affinity(self, unit: Tensor) -> Tensor:
        own = self.options
        if own.affinity == "linear":
            return unit @ unit.T
        distances = torch.cdist(unit, unit, compute_mode="donot_use_mm_for_euclid_dist")
        if own.affinity == "rbf":  # as released, a sample counts as its own nearest neighbour
            width = distances.topk(min(own.knn, len(unit)), largest=False).values[:, -1].mean()
            return torch.exp(-((distances / width.clamp(min=1e-12)) ** 2) / 2)
        nearest = distances.topk(min(own.knn + 1, len(unit)), largest=False).indices[:, 1:]
        links = torch.zeros_like(distances).scatter(1, nearest, 1)
        return (links + links.T) / 2 if own.force_symmetry else links
