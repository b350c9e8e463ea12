"""TAST (Jang et al., 2023): small heads on frozen features learn from nearest neighbours."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cuplot_plugin._head import forward_with_features
from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._bank import MemoryBank
from cuplot_plugin.methods._neighbours import NeighbourMethod, NeighbourOptions, by_prototypes
from cuplot_plugin.methods._registry import register
from cuplot_plugin.methods._state import Growing
from cuplot_plugin.methods._statistics import use_batch_statistics, use_source_statistics


@dataclass(frozen=True)
class TastOptions(Options):
    node = "TAST"

    heads: int = option(5, "E: the size of the ensemble.", least=1)
    batch_statistics: bool = option(
        False, "Not as released, but as the CUPLOT paper's figures for TAST suggest."
    )


class _Ensemble(Growing):
    """h_e(z) = g_e ⊙ A (a_e ⊙ z) + b_e, a quarter as wide as z."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.shared, self.before, self.after, self.bias = (
            nn.Parameter(torch.empty(0, device=device)) for _ in range(4)
        )

    def start(self, heads: int, features: Tensor, generator: torch.Generator) -> None:
        width, narrow = features.shape[1], max(1, features.shape[1] // 4)
        shapes = (narrow, width), (heads, 1, width), (heads, 1, narrow)
        for parameter, shape in zip((self.shared, self.before, self.after), shapes, strict=True):
            kaiming = torch.randn(shape, generator=generator) * (2 / shape[-1]) ** 0.5
            parameter.data = kaiming.to(features)
        self.bias.data = torch.zeros_like(self.after)

    def forward(self, features: Tensor) -> Tensor:
        return (features * self.before) @ self.shared.T * self.after + self.bias


@register("tast")
class Tast(NeighbourMethod):
    _option_groups = (*NeighbourMethod._option_groups, TastOptions)

    def configure_model(self) -> None:
        self.model.eval().requires_grad_(False)
        own = self._group(TastOptions)
        (use_batch_statistics if own.batch_statistics else use_source_statistics)(self.model)

    def _add_parts(self) -> None:
        self._bank = MemoryBank(self._group(NeighbourOptions).bank_size, self._device)
        self._ensemble = _Ensemble(self._device)

    def collect_params(self) -> list[nn.Parameter]:
        return list(self._ensemble.parameters())

    def _remember(self, stage: Stage) -> None:
        assert stage.features is not None
        if self._bank.is_new:
            self._ensemble.start(self._group(TastOptions).heads, stage.features, self.generator)
        self._bank.seed(self._head_layer, stage.features, stage.logits, lambda rows: rows)
        self._bank.add(stage.features, stage.logits)

    def _scores(self, images: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        if features is None:
            assert self._head is not None
            features = forward_with_features(self.model, self._head, images)[1]
        with torch.autocast(features.device.type, enabled=False):
            entries, means = self._bank.entries()[0], self._bank.prototypes()
            # h is affine, so the mean of h over a class is h of the class's mean.
            prototypes = self._ensemble(means) * means.any(1, keepdim=True)
            nearest = self._nearest(features, entries)
            with torch.no_grad():
                voters = by_prototypes(self._ensemble(entries[nearest.flatten()]), prototypes)
            own = by_prototypes(self._ensemble(features), prototypes)
        return own, voters.unflatten(1, nearest.shape)
