"""What TAST and TAST-BN share: a sample's nearest bank entries vote, by their prototype scores."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._bank import MemoryBank
from cuplot_plugin.methods._method import Method

_SCALE = 10  # of the cosines
_TINY = 1e-12


@dataclass(frozen=True)
class NeighbourOptions(Options):
    node = "TAST"

    bank_size: int = option(20, "M: the entries that the bank keeps for each class.", least=1)
    neighbours: int = option(4, "k: the bank entries that vote for a sample, at most M.", least=1)


class NeighbourMethod(Method):
    _option_groups = (*Method._option_groups, NeighbourOptions)
    _uses_head = True
    _bank: MemoryBank

    def begin_batch(self, images: Tensor) -> None:
        self._banked = False
        self._scored: tuple[Stage, tuple[Tensor, Tensor]] | None = None

    def loss_calculation(self, stage: Stage) -> Tensor:
        own, voters = (rows[:, stage.admitted] for rows in self._scores_of(stage))
        target = F.one_hot(voters.argmax(3), own.shape[2]).to(own).mean(2)
        return F.kl_div(own, target, reduction="sum") / own[0].numel()

    def end_batch(self) -> None:
        self._scored = None

    @abstractmethod
    def _remember(self, stage: Stage) -> None:
        """Bank the whole batch."""

    @abstractmethod
    def _scores(self, images: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        """Log-probabilities under E heads: the samples' (E, n, c), their voters' (E, n, k, c)."""

    def _scores_of(self, stage: Stage) -> tuple[Tensor, Tensor]:
        if not self._banked:
            self._remember(stage)
            self._banked = True
        if self._scored is None or self._scored[0].logits is not stage.logits:
            self._scored = stage, self._scores(stage.images, stage.features)
        return self._scored[1]

    def _prediction(self, stage: Stage) -> Tensor:
        return _vote(self._scores_of(stage)[1].detach())

    @torch.no_grad()
    def _predict(self, images: Tensor) -> Tensor:
        if self._bank.is_new:  # a window is filling
            return super()._predict(images)
        return _vote(self._scores(images, None)[1])

    def _nearest(self, features: Tensor, entries: Tensor) -> Tensor:
        """(n, k) rows of `entries`."""
        slots = self._bank.entropies.shape[1] - 1
        count = min(self._group(NeighbourOptions).neighbours, slots, len(entries))
        return (F.normalize(features) @ F.normalize(entries).T).topk(count).indices


def by_prototypes(embedded: Tensor, prototypes: Tensor) -> Tensor:
    """From (E, m, d) and (E, c, d) to (E, m, c) log-probabilities."""
    cosines = F.normalize(embedded, dim=2) @ F.normalize(prototypes, dim=2).mT
    return (_SCALE * cosines).log_softmax(2)


def _vote(voters: Tensor) -> Tensor:
    return voters.exp().mean((0, 2)).clamp(min=_TINY).log()
