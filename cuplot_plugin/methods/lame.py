"""LAME (Boudiaf et al., 2022): make the predictions of neighbours in a batch agree."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Adapter, option, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import at_least_float32

_MAX_ITERATIONS, _TOLERANCE = 100, 1e-8


@register_method("lame")
class Lame(Adapter, learns=False):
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
        """Iterate log Y ← log softmax(log P + W Y), for the model's P and the affinities W."""
        logits, features = self.head_for(images).forward(images)
        with torch.autocast(images.device.type, enabled=False):
            log_probs = (at_least_float32(logits).softmax(1) + 1e-10).log()
            affinity = self._affinity(F.normalize(features))
            result, energy = log_probs.log_softmax(1), math.inf
            for iteration in range(_MAX_ITERATIONS):
                scores = log_probs + affinity @ result.exp()
                result, previous = scores.log_softmax(1), energy
                energy = float((result.exp() * (result - scores)).sum())
                is_improving = abs(energy - previous) > _TOLERANCE * abs(previous)
                if iteration > 1 and not is_improving:
                    break
        return result

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        raise InputError(
            "LAME learns nothing, and changes a prediction by the rest of its batch, which no "
            "plain model does. Serve with predict(), or adapt with another method."
        )

    def _affinity(self, features: Tensor) -> Tensor:
        """Return the (n, n) affinities of features of unit length."""
        options, n = self.options, len(features)
        if options.affinity == "linear":
            return features @ features.T
        distances = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
        if options.affinity == "rbf":  # As released, a sample counts as its own nearest neighbour.
            width = distances.topk(min(options.knn, n), largest=False).values[:, -1].mean()
            return torch.exp(-((distances / width.clamp(min=1e-12)) ** 2) / 2)
        nearest = distances.topk(min(options.knn + 1, n), largest=False).indices[:, 1:]
        links = torch.zeros_like(distances).scatter(1, nearest, 1)
        return (links + links.T) / 2 if options.force_symmetry else links
