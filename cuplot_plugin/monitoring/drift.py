"""Testing whether the latest images differ from the reference by more than chance and class mix.

An image is looked at in three ways: by its spectral signature, by the model's features, and by
whether its top logit is above the reference's median. Each gives a point that has mean 0 and length
about 1 on usual images. For n such images, the squared length D of the points' mean exceeds

    (1 + 2 √(t/f) + 2 t/f) × (1/n + 1/n_ref)

with a chance of about exp(−t) at most, where f is the points' effective number of dimensions
(Laurent and Massart, 2000). A mix of classes with the divergence χ² from the reference's can add
about χ² / max(f, c − 1) to D, with c classes. So that is added to the threshold.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cuplot_plugin.blocks.imbalance import chi_square
from cuplot_plugin.blocks.state import CpuState
from cuplot_plugin.monitoring.class_mix import log_evidence_of_change
from cuplot_plugin.monitoring.description import describe_change
from cuplot_plugin.shift.changes import OUTLIER
from cuplot_plugin.shift.reference import TOLERANCE, Reference
from cuplot_plugin.shift.router import REPEAT_DISTANCE
from cuplot_plugin.shift.source_outputs import centred

WINDOWS = (16, 32, 64, 128)  # A short one finds a strong drift soon, and a long one a weak drift.
_TESTED_EVERY = 16  # images
_STAYS_RAISED = 0.05  # An alarm ends when it is no longer significant even at this level.
_RECOVERY_WINDOW = 32
_BY_CHANCE = 2  # standard deviations of a class's count


class _View(NamedTuple):
    name: str
    tolerance: float  # So small a distance is no drift. Training images differ so from unseen ones.
    # The predicted classes are more even than the true ones, so χ² is multiplied by this. The class
    # explains far less of a signature than of the model's outputs.
    class_factor: float


VIEWS = (_View("pixels", TOLERANCE, 1), _View("features", 0.01, 3), _View("confidence", 0.01, 3))


class Drift(NamedTuple):
    drifted: bool
    drift_score: float
    changes: tuple[str, ...]
    class_mix_changed: bool


class DriftDetector(CpuState):
    """Buffers are replaced and never changed in place, so that a failed call can be taken back."""

    # These have a row for each of the latest images that did not repeat the one before it.
    signatures: Tensor  # (n, d)
    features: Tensor  # (n, k): whitened and clipped.
    confidences: Tensor  # (n, 1): 1 if the top logit was above the reference's median, else −1.
    predicted: Tensor  # (n,): the unadapted model's classes.
    repeats: Tensor  # The number of images since the latest row.
    untested: Tensor  # The number of rows since the latest test.
    scores: Tensor  # (views,): that test's distances, as multiples of their thresholds.
    alarm_window: Tensor  # The number of rows that show a drift, or 0.
    has_new_class_mix: Tensor

    def __init__(self, false_alarm_rate: float) -> None:
        super().__init__()
        # Each test may spend the rate of the images since the last one.
        self._level = min(false_alarm_rate * _TESTED_EVERY, 1) / len(WINDOWS)
        for name in DriftDetector.__annotations__:
            self.register_buffer(name, None)
        self.clear()

    def clear(self) -> None:
        self.signatures, self.features, self.confidences = (torch.empty(0) for _ in range(3))
        self.predicted, self.scores = torch.empty(0, dtype=torch.long), torch.zeros(len(VIEWS))
        self.repeats, self.untested, self.alarm_window = (torch.tensor(0) for _ in range(3))
        self.has_new_class_mix = torch.tensor(False)

    def update(
        self, signatures: Tensor, features: Tensor, logits: Tensor, reference: Reference
    ) -> None:
        """Take in a batch's signatures, and the unadapted model's outputs for it."""
        if not (rows := self._new_observations(signatures, reference)):
            return
        is_confident = centred(logits[rows]).amax(1, keepdim=True) >= reference.median_top_logit
        self.signatures = torch.cat([self.signatures, signatures[rows]])
        self.features = torch.cat([self.features, reference.features(features[rows])])
        self.confidences = torch.cat([self.confidences, 2.0 * is_confident - 1])
        self.predicted = torch.cat([self.predicted, logits[rows].argmax(1)])
        self._keep_latest(WINDOWS[-1])
        self.untested = self.untested + len(rows)
        if self.untested >= _TESTED_EVERY:
            self.untested = torch.tensor(0)
            self._test(reference)

    def report(self, reference: Reference) -> Drift:
        changes: tuple[str, ...] = ()
        if window := int(self.alarm_window):
            in_pixels = self.scores[0] >= self.scores.max().clamp(max=1)
            changes = describe_change(self.signatures[-window:], reference, bool(in_pixels))
        return Drift(bool(window), float(self.scores.max()), changes, bool(self.has_new_class_mix))

    def looks_usual(self, reference: Reference) -> bool:
        """Return whether the longest window is full, and has not even a weak sign of a drift."""
        if len(self.predicted) < WINDOWS[-1] or self.alarm_window:
            return False
        distances = self._distances(WINDOWS[-1], reference)
        return bool((distances < self._thresholds(WINDOWS[-1], _STAYS_RAISED, reference)).all())

    def plausible_shares(self, reference: Reference) -> Tensor:
        """Return the (c,) share of each class's predictions that can be right.

        A drift can crowd confident predictions into a few classes. If the features have moved
        further than that mix explains, the true mix is taken to be the reference's still.
        """
        expected = reference.class_frequencies * len(self.predicted)
        if not (self.alarm_window and self.scores[1] > 1):
            return torch.ones_like(expected)
        most = expected + _BY_CHANCE * (expected + 1).sqrt()
        return (most / self.predicted.bincount(minlength=len(expected))).clamp(max=1)

    def _new_observations(self, signatures: Tensor, reference: Reference) -> list[int]:
        """Return the rows that are no repeats, as the frames of a still scene are.

        An outlier counts again now and then, or a covered lens would never raise the alarm.
        """
        points = reference.pixels.unclipped(torch.cat([self.signatures[-1:], signatures]))
        latest = points[0] if len(self.signatures) else None
        rows, repeats = [], int(self.repeats)
        for row, point in enumerate(points[-len(signatures) :]):
            repeats += 1
            is_new = latest is None or (point - latest).square().sum() > REPEAT_DISTANCE
            if is_new or (repeats >= _TESTED_EVERY and point.square().sum() > OUTLIER):
                rows.append(row)
                latest, repeats = point, 0
        self.repeats = torch.tensor(repeats)
        return rows

    def _test(self, reference: Reference) -> None:
        if self.alarm_window and self._has_recovered(reference):
            self._keep_latest(_RECOVERY_WINDOW)
        windows = sorted({min(window, len(self.predicted)) for window in WINDOWS})
        distances = torch.stack([self._distances(window, reference) for window in windows])

        def scores_at(level: float) -> Tensor:
            return distances / torch.stack([self._thresholds(n, level, reference) for n in windows])

        scores = scores_at(self._level / len(VIEWS))  # (windows, views)
        is_raised = scores.max() > 1
        if self.alarm_window and not is_raised:
            is_raised = scores_at(_STAYS_RAISED)[-1].max() > 1
        self.scores = scores.amax(0)
        self.alarm_window = is_raised * torch.tensor(windows)[scores.amax(1).argmax()]
        evidence = max(log_evidence_of_change(self.predicted[-n:], reference) for n in windows)
        level = _STAYS_RAISED if self.has_new_class_mix else self._level
        self.has_new_class_mix = torch.tensor(evidence > -math.log(level))

    def _has_recovered(self, reference: Reference) -> bool:
        """Return whether the drift is gone from the latest images, though the earlier show it."""
        latest = self._distances(_RECOVERY_WINDOW, reference)
        is_usual = latest < self._thresholds(_RECOVERY_WINDOW, _STAYS_RAISED, reference)
        has_fallen = 4 * latest < self._distances(WINDOWS[-1], reference)
        return bool(is_usual.all() and has_fallen[self.scores.argmax()])

    def _distances(self, window: int, reference: Reference) -> Tensor:
        """Return D for each view. A model that grows more confident is no sign of a drift."""
        means = (
            reference.pixels(self.signatures[-window:]).mean(0),
            self.features[-window:].mean(0),
            self.confidences[-window:].mean(0).clamp(max=0),
        )
        return torch.stack([mean.square().sum() for mean in means])

    def _thresholds(self, window: int, level: float, reference: Reference) -> Tensor:
        predicted, expected = self.predicted[-window:], reference.class_frequencies
        count, classes = len(predicted), int(reference.allowed_classes().sum())
        divergence = chi_square(
            predicted.bincount(minlength=len(expected)) / count, expected, count
        )
        freedoms = float(reference.pixels.freedom), float(reference.features.freedom), 1
        thresholds = []
        for view, freedom in zip(VIEWS, freedoms, strict=True):
            tail = -math.log(level) / freedom
            by_chance = (1 + 2 * math.sqrt(tail) + 2 * tail) * (
                1 / count + 1 / float(reference.count)
            )
            by_class_mix = view.class_factor * divergence / max(freedom, classes - 1)
            thresholds.append(by_chance + by_class_mix + view.tolerance)
        return torch.tensor(thresholds)

    def _keep_latest(self, count: int) -> None:
        for name in ("signatures", "features", "confidences", "predicted"):
            setattr(self, name, getattr(self, name)[-count:])
