"""What TAST and TAST-BN share: a sample's nearest bank entries vote, by their prototype scores."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import Options, option
from cuplot_plugin.curriculum.loop import Stage
from cuplot_plugin.parts.bank import BANK_SIZES, MemoryBank, bank_size

_SCALE = 10  # of the cosines
_TINY = 1e-12
# Log-probabilities under E heads: the samples' (E, n, c), and their voters' (E, n, k, c).
Scores = tuple[Tensor, Tensor]


class NeighbourOptions(Options):
    node = "TAST"

    bank_size: int = bank_size(20, search=BANK_SIZES)
    neighbours: int = option(
        4, "k: the bank entries that vote for a sample, at most M.", least=1, search=[1, 2, 4, 8]
    )


class BatchVote:
    """For one batch. It is banked at its first stage, and each stage is scored once."""

    def __init__(self, bank: Callable[[Stage], None], score: Callable[[Stage], Scores]) -> None:
        self._bank, self._score = bank, score
        self._latest: tuple[Tensor, Scores] | None = None  # a stage's logits, and its scores

    def loss(self, stage: Stage) -> Tensor:
        own, voters = (rows[:, stage.admitted] for rows in self._scores_of(stage))
        target = F.one_hot(voters.argmax(3), own.shape[2]).to(own).mean(2)
        return F.kl_div(own, target, reduction="sum") / own[0].numel()

    def prediction(self, stage: Stage) -> Tensor:
        return voted(self._scores_of(stage))

    def _scores_of(self, stage: Stage) -> Scores:
        if self._latest is None:
            self._bank(stage)
        if self._latest is None or self._latest[0] is not stage.logits:
            self._latest = stage.logits, self._score(stage)
        return self._latest[1]


def nearest(features: Tensor, entries: Tensor, bank: MemoryBank, most: int) -> Tensor:
    """(n, k) rows of `entries`."""
    count = min(most, bank.entropies.shape[1] - 1, len(entries))
    return (F.normalize(features) @ F.normalize(entries).T).topk(count).indices


def by_prototypes(embedded: Tensor, prototypes: Tensor) -> Tensor:
    """From (E, m, d) and (E, c, d) to (E, m, c) log-probabilities."""
    cosines = F.normalize(embedded, dim=2) @ F.normalize(prototypes, dim=2).mT
    return (_SCALE * cosines).log_softmax(2)


def voted(scores: Scores) -> Tensor:
    return scores[1].detach().exp().mean((0, 2)).clamp(min=_TINY).log()


def no_export(method: str) -> InputError:
    return InputError(
        f"{method} predicts by a search for neighbours in its bank, which no plain model does. "
        "Serve with predict(), or adapt with another method."
    )
