"""TAST (Jang et al., 2023): small heads on frozen features learn from nearest neighbours."""

import torch
from torch import Tensor, nn

from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.modules import device_of
from cuplot_plugin.parts.bank import MemoryBank
from cuplot_plugin.parts.neighbours import (
    BatchVote,
    NeighbourOptions,
    Scores,
    by_prototypes,
    nearest,
    no_export,
    voted,
)
from cuplot_plugin.parts.state import Growing
from cuplot_plugin.parts.statistics import use_batch_statistics, use_source_statistics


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


@register_method("tast")
class Tast(Method):
    class Options(NeighbourOptions):
        heads: int = option(5, "E: the size of the ensemble.", least=1)
        batch_statistics: bool = option(
            False,
            "Use batch statistics: not as released, but as the CUPLOT paper's figures suggest.",
        )

    def configure_model(self) -> None:
        self.model.eval().requires_grad_(False)
        (use_batch_statistics if self.options.batch_statistics else use_source_statistics)(
            self.model
        )

    def make_parts(self) -> None:
        self._bank = MemoryBank(self.options.bank_size, device_of(self.model))
        self._ensemble = _Ensemble(device_of(self.model))

    def collect_params(self) -> list[nn.Parameter]:
        return list(self._ensemble.parameters())

    def begin_batch(self, images: Tensor) -> None:
        self.head_for(images)  # so that each stage's own pass gives its features
        self._vote = BatchVote(self._remember, lambda stage: self._scores(stage.features))

    def loss_calculation(self, stage: Stage) -> Tensor:
        return self._vote.loss(stage)

    def end_batch(self) -> None:
        del self._vote  # and the graph that it holds

    def predict_from_stage(self, stage: Stage) -> Tensor:
        return self._vote.prediction(stage)

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        if self._bank.is_new:  # a window is filling
            return super().predict_as_is(images)
        return voted(self._scores(self.head_for(images).forward(images)[1]))

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        raise no_export(type(self).__name__)

    def _remember(self, stage: Stage) -> None:
        if self._bank.is_new:
            self._ensemble.start(self.options.heads, stage.features, self.generator)
        self._bank.seed(
            self.head_for(stage.images), stage.features, stage.logits, lambda rows: rows
        )
        self._bank.add(stage.features, stage.logits)

    def _scores(self, features: Tensor) -> Scores:
        with torch.autocast(features.device.type, enabled=False):
            entries, means = self._bank.entries()[0], self._bank.prototypes()
            # h is affine, so the mean of h over a class is h of the class's mean.
            prototypes = self._ensemble(means) * means.any(1, keepdim=True)
            near = nearest(features, entries, self._bank, self.options.neighbours)
            with torch.no_grad():
                voters = by_prototypes(self._ensemble(entries[near.flatten()]), prototypes)
            own = by_prototypes(self._ensemble(features), prototypes)
        return own, voters.unflatten(1, near.shape)
