"""What came of a batch, and of all batches so far."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class Admission:
    """What a stage admitted."""

    samples: Tensor
    labels: Tensor  # their pseudo-labels
    ranking: Tensor  # all that were waiting, first to last; empty if they were not scored


@dataclass
class BatchRecord:
    """Its rows are the samples that were finite as they came. The counts may be of earlier ones."""

    predicted: Tensor = field(default_factory=torch.LongTensor)  # (n,) classes
    finite: Tensor = field(default_factory=torch.BoolTensor)  # (n,): whether all its logits are
    admissions: list[Admission] = field(default_factory=list)
    learned: int = 0  # samples
    without_step: int = 0  # samples that the method was given, and took no step on
    too_uneven: int = 0  # samples that it was not given, for their classes' imbalance
    skipped_updates: int = 0  # whose gradient was not finite
    backends: set[str] = field(default_factory=set)  # of the gradient score
    shift: float | None = None  # the method's latest measure of it, if it has one

    def finish(self, logits: Tensor) -> None:
        """Bring it all to the CPU, with one wait for the device."""
        parts = [logits.argmax(1), logits.isfinite().all(1).long()]
        parts += [part for stage in self.admissions for part in vars(stage).values()]
        self.predicted, finite, *rest = torch.cat(parts).cpu().split([len(part) for part in parts])
        self.finite = finite.bool()
        self.admissions = [Admission(*rest[at : at + 3]) for at in range(0, len(rest), 3)]


@dataclass(frozen=True)
class Status:
    """The counts are of samples, since the method was built or reset. No state holds them."""

    predicts: str  # "before" or "after" a batch's update
    seen: int = 0
    learned: int = 0
    skipped: int = 0  # not finite, or passed over when their turn to be learned came
    collapsed: bool = False
    latest: BatchRecord = field(default_factory=BatchRecord, repr=False, compare=False)

    @property
    def shift(self) -> float | None:
        """cuplot_auto's latest measure, once it has one. From about 0.01 on, it adapts."""
        return self.latest.shift
