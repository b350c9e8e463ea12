"""What a method reports: the result of each batch, and running counts over all of them."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import CollapseWarning

MONITOR_PREFIX = "_monitor."  # The keys of a session's monitor start so, in a saved state.
_COUNTS = ("seen", "learned", "skipped", "too_imbalanced")
_RECENT_PREDICTIONS = 500
_COLLAPSED_SHARE = 0.95  # This share of them in a twentieth of the classes counts as a collapse.


class Admission(NamedTuple):
    """The samples that one stage of the curriculum admitted. Reports plot their accuracy."""

    samples: Tensor
    pseudo_labels: Tensor
    ranking: Tensor  # All samples that were waiting, from first to last. It is empty if unscored.


@dataclass(frozen=True)
class BatchResult:
    """What came of one batch. Its counts may include earlier samples that had been gathered."""

    logits: Tensor  # (n, c)
    learned: int = 0  # Samples that the method learned from.
    without_step: int = 0  # Samples that it was given, but took no step on.
    too_imbalanced: int = 0  # Samples that ROBUST.MOST_IMBALANCE kept from it.
    skipped_updates: int = 0  # Steps that were not taken, because the gradient was not finite.
    admissions: tuple[Admission, ...] = ()
    backends: frozenset[str] = frozenset()  # What computed the gradient score.
    shift: float | None = None  # The method's measure of the shift, if it has one.
    # These are the values that the method logged.
    scalars: Mapping[str, Sequence[Tensor | float]] = field(default_factory=dict)
    # `with_cpu_copies` sets these: each sample's class, and whether its logits are finite.
    predicted: Tensor = field(default_factory=torch.LongTensor)
    is_finite: Tensor = field(default_factory=torch.BoolTensor)

    def with_cpu_copies(self) -> Self:
        """Bring the predictions and the admissions to the CPU, with one wait for the device."""
        parts = [self.logits.argmax(1), self.logits.isfinite().all(1).long()]
        parts += [part for admission in self.admissions for part in admission]
        predicted, is_finite, *rest = torch.cat(parts).cpu().split([len(part) for part in parts])
        admissions = tuple(Admission(*rest[i : i + 3]) for i in range(0, len(rest), 3))
        return replace(self, predicted=predicted, is_finite=is_finite.bool(), admissions=admissions)


@dataclass(frozen=True)
class Status:
    """What `status()` returns. It counts samples since the last reset, across saved states."""

    predicts: str  # Either "before" or "after" a batch's update.
    seen: int = 0
    learned: int = 0  # They were in a batch that led to a step, whatever its loss selected.
    skipped: int = 0  # They were not finite, or were passed over when their turn came.
    too_imbalanced: int = 0  # Those of the skipped ones that ROBUST.MOST_IMBALANCE kept back.
    collapsed: bool = False
    shift: float | None = None  # How far a shift cuplot_auto corrected in the latest batch, or 0.
    # A session's monitor sets the rest. These four need a reference.
    drifted: bool | None = None
    drift_score: float | None = None  # The alarm is raised when this passes 1.
    changes: tuple[str, ...] = ()  # What has drifted, in words such as "darker".
    class_mix_changed: bool | None = None
    changed_share: float | None = None  # Of the latest predictions, by adapting.
    fallen_back: bool = False  # The source model answers, since adapting seems to do harm.
    # These need labels in the reference. The last two are estimates, for the latest images.
    reference_accuracy: float | None = None
    source_accuracy: float | None = None
    adapted_accuracy: float | None = None


class StatusTracker(nn.Module):
    """Adds up batches' results, and notices without labels when predictions collapse."""

    recent_predictions: Tensor  # Classes, which are −1 until enough samples have come.

    def __init__(self, predicts: str) -> None:
        super().__init__()
        self.status = Status(predicts)
        self.register_buffer("recent_predictions", torch.full((_RECENT_PREDICTIONS,), -1))

    def update(self, result: BatchResult, batch_size: int) -> None:
        """Count a batch. `result` has rows for its finite samples only, and CPU copies."""
        before, not_finite = self.status, batch_size - len(result.logits)
        self.status = Status(
            before.predicts,
            seen=before.seen + batch_size,
            learned=before.learned + result.learned,
            skipped=before.skipped + not_finite + result.without_step + result.too_imbalanced,
            too_imbalanced=before.too_imbalanced + result.too_imbalanced,
            collapsed=self._check_for_collapse(result.predicted, classes=result.logits.shape[1]),
            shift=result.shift,
        )

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *rest)
        counts, shift = [getattr(self.status, name) for name in _COUNTS], self.status.shift
        destination[prefix + "counts"] = torch.tensor([*counts, self.status.collapsed])
        destination[prefix + "shift"] = torch.tensor(
            [] if shift is None else [shift], dtype=torch.float64
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Take the saved status. In a state without one, nothing has been counted."""
        nothing = torch.zeros(len(_COUNTS) + 1, dtype=torch.long)
        seen, learned, skipped, too_imbalanced, collapsed = state_dict.pop(
            prefix + "counts", nothing
        ).tolist()
        shifts = state_dict.pop(prefix + "shift", torch.empty(0)).tolist()
        counts = seen, learned, skipped, too_imbalanced
        self.status = Status(self.status.predicts, *counts, bool(collapsed), *shifts)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _check_for_collapse(self, predicted: Tensor, classes: int) -> bool:
        recent = torch.cat([self.recent_predictions.cpu(), predicted])[-_RECENT_PREDICTIONS:]
        self.recent_predictions = recent
        # With thousands of classes, even varied predictions reach only a few of them.
        few = min(max(1, classes // 20), _RECENT_PREDICTIONS // 10)
        counts = Counter(recent.tolist())
        share = sum(count for _, count in counts.most_common(few)) / _RECENT_PREDICTIONS
        has_collapsed = share >= _COLLAPSED_SHARE and -1 not in counts and classes > 1
        if has_collapsed and not self.status.collapsed:
            warnings.warn(
                f"Predictions have collapsed: {share:.0%} of the last {_RECENT_PREDICTIONS} are in "
                f"{few} of {classes} classes. Unless the images are so, the model is failing. "
                "If it learns, lower the learning rate or reset more often.",
                CollapseWarning,
                stacklevel=2,
            )
        return has_collapsed
