"""TAST (Jang et al., 2023): small heads on frozen features learn from nearest neighbours.

A sample's nearest entries in a memory bank vote for its class, by their similarity to the class
prototypes. The vote is the prediction, and also the label that the heads learn.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import device_of
from cuplot_plugin.blocks import use_batch_statistics, use_source_statistics
from cuplot_plugin.blocks.bank import BANK_SIZES, MemoryBank, bank_size_option
from cuplot_plugin.blocks.state import LazyModule

_COSINE_SCALE = 10


class Scores(NamedTuple):
    """The log-probabilities that the prototypes give under each of E heads."""

    samples: Tensor  # (E, n, c)
    neighbours: Tensor  # (E, n, k, c)

    def vote(self) -> Tensor:
        return self.neighbours.detach().exp().mean((0, 2)).clamp(min=1e-12).log()


class NeighbourVoting(Method):
    """What TAST and TAST-BN share. They differ in what the bank holds, and in what learns."""

    class Options(cuplot_plugin.Options):
        node = "TAST"

        bank_size: int = bank_size_option(20, search=BANK_SIZES)
        neighbours: int = option(
            4,
            "k: the bank entries that vote for a sample, at most M.",
            least=1,
            search=[1, 2, 4, 8],
        )

    _bank: MemoryBank

    def add_to_bank(self, stage: Stage) -> None:
        raise NotImplementedError

    def compute_scores(self, images: Tensor, stage: Stage | None = None) -> Scores:
        """Score the images. If they are a stage's, its features need not be computed again."""
        raise NotImplementedError

    def begin_batch(self, images: Tensor) -> None:
        self.head_for(images)  # From here on, each stage's own pass gives its features.
        self._scored: tuple[Tensor, Scores] | None = None  # A stage's logits, and its scores.

    def loss_calculation(self, stage: Stage) -> Tensor:
        samples, neighbours = (rows[:, stage.admitted] for rows in self._scores_of(stage))
        target = F.one_hot(neighbours.argmax(3), samples.shape[2]).to(samples).mean(2)
        return F.kl_div(samples, target, reduction="sum") / samples[0].numel()

    def end_batch(self) -> None:
        self._scored = None  # This frees its graph.

    def predict_from_stage(self, stage: Stage) -> Tensor:
        return self._scores_of(stage).vote()

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        if self._bank.is_new:  # Nothing has been learned yet, as while a window fills.
            return super().predict_as_is(images)
        return self.compute_scores(images).vote()

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        raise InputError(
            f"{type(self).__name__} predicts by a search for neighbours in its bank, which no "
            "plain model does. Serve with predict(), or adapt with another method."
        )

    def nearest(self, features: Tensor, entries: Tensor) -> Tensor:
        """Return the (n, k) indices of each feature's nearest entries."""
        k = min(self.options.neighbours, self._bank.entropies.shape[1] - 1, len(entries))
        return (F.normalize(features) @ F.normalize(entries).T).topk(k).indices

    def _scores_of(self, stage: Stage) -> Scores:
        """Score each stage once. The whole batch enters the bank at its first stage."""
        if self._scored is None:
            self.add_to_bank(stage)
        if self._scored is None or self._scored[0] is not stage.logits:
            self._scored = stage.logits, self.compute_scores(stage.images, stage)
        return self._scored[1]


def prototype_scores(embeddings: Tensor, prototypes: Tensor) -> Tensor:
    """Return the (E, m, c) log-probabilities of (E, m, d) embeddings under (E, c, d) prototypes."""
    cosines = F.normalize(embeddings, dim=2) @ F.normalize(prototypes, dim=2).mT
    return (_COSINE_SCALE * cosines).log_softmax(2)


@register_method("tast")
class Tast(NeighbourVoting):
    class Options(NeighbourVoting.Options):
        heads: int = option(5, "E: the size of the ensemble.", least=1)
        batch_statistics: bool = option(
            False,
            "Use batch statistics: not as released, but as the CUPLOT paper's figures suggest.",
        )

    def configure_model(self) -> None:
        self.model.eval()
        self.model.requires_grad_(False)
        if self.options.batch_statistics:
            use_batch_statistics(self.model)
        else:
            use_source_statistics(self.model)

    def make_parts(self) -> None:
        self._bank = MemoryBank(self.options.bank_size, device_of(self.model))
        self._ensemble = _BatchEnsemble(device_of(self.model))

    def collect_params(self) -> list[nn.Parameter]:
        return list(self._ensemble.parameters())

    def add_to_bank(self, stage: Stage) -> None:
        if self._bank.is_new:
            self._ensemble.initialise(self.options.heads, stage.features, self.generator)
        self._bank.seed(self.head_for(stage.images), stage.features, stage.logits)
        self._bank.add(stage.features, stage.logits)

    def compute_scores(self, images: Tensor, stage: Stage | None = None) -> Scores:
        features = stage.features if stage else self.head_for(images).forward(images)[1]
        with torch.autocast(features.device.type, enabled=False):
            (entries, _), means = self._bank.entries(), self._bank.prototypes()
            # The heads are affine, so the mean of a class's embeddings is that of its mean.
            prototypes = self._ensemble(means).where(means.any(1, keepdim=True), 0)
            nearest = self.nearest(features, entries)
            with torch.no_grad():
                neighbours = prototype_scores(
                    self._ensemble(entries[nearest.flatten()]), prototypes
                )
            samples = prototype_scores(self._ensemble(features), prototypes)
        return Scores(samples, neighbours.unflatten(1, nearest.shape))


class _BatchEnsemble(LazyModule):
    """E heads, h_e(z) = after_e ⊙ shared (before_e ⊙ z) + bias_e, each a quarter as wide as z."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.shared, self.before, self.after, self.bias = (
            nn.Parameter(torch.empty(0, device=device)) for _ in range(4)
        )

    def initialise(self, heads: int, features: Tensor, generator: torch.Generator) -> None:
        width, narrow = features.shape[1], max(1, features.shape[1] // 4)
        shapes = (narrow, width), (heads, 1, width), (heads, 1, narrow)
        for parameter, shape in zip((self.shared, self.before, self.after), shapes, strict=True):
            kaiming = torch.randn(shape, generator=generator) * (2 / shape[-1]) ** 0.5
            parameter.data = kaiming.to(features)
        self.bias.data = torch.zeros_like(self.after)

    def forward(self, features: Tensor) -> Tensor:
        return (features * self.before) @ self.shared.T * self.after + self.bias
