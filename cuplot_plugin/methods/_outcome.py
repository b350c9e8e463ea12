"""What came of a batch, brought to the CPU with one wait for the device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Admission:
    """What a stage admitted."""

    samples: Tensor
    labels: Tensor  # their pseudo-labels
    ranking: Tensor  # all that were waiting, first to last; empty if they were not scored


@dataclass(frozen=True)
class Outcome:
    """Of the samples that were finite as they came."""

    predicted: Tensor  # (n,) classes
    finite: Tensor  # (n,): whether all of a sample's logits are
    admissions: list[Admission]


def outcome_of(logits: Tensor, admissions: Sequence[Admission]) -> Outcome:
    parts = [logits.argmax(1), logits.isfinite().all(1).long()]
    parts += [part for stage in admissions for part in (stage.samples, stage.labels, stage.ranking)]
    predicted, finite, *rest = torch.cat(parts).cpu().split([len(part) for part in parts])
    stages = [Admission(*rest[at : at + 3]) for at in range(0, len(rest), 3)]
    return Outcome(predicted, finite.bool(), stages)
