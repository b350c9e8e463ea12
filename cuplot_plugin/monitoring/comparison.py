"""Comparing a method's latest answers with the unadapted model's, on the same images."""

import torch
from torch import Tensor

from cuplot_plugin.blocks.state import CpuState
from cuplot_plugin.shift.calibration import Calibration
from cuplot_plugin.shift.scores import PROOF, RESOLUTION, answer_scores, directions_of
from cuplot_plugin.shift.source_outputs import centred

WINDOW = 256  # Shares and accuracies are of so many of the latest images,
_EVIDENCE_WINDOW = 64  # and the evidence for or against the method is of so many.
_MIN_EVIDENCE = 16


class Comparison(CpuState):
    """Buffers are replaced and never changed in place, so that a failed call can be taken back."""

    # These have a row for each of the latest images. A pair is (the source's, the method's).
    is_changed: Tensor  # (n,): whether the two predict different classes.
    gains: Tensor  # (n,): the method's `answer_scores` less the source's.
    chances: Tensor  # (n, 2): the estimated chances that each is right, if there are labels.
    # These are running means.
    directions: Tensor  # (2, c)
    lengths: Tensor  # (2,): of the centred logits.

    def __init__(self) -> None:
        super().__init__()
        for name in Comparison.__annotations__:
            self.register_buffer(name, None)
        self.clear()

    def clear(self) -> None:
        for name in Comparison.__annotations__:
            setattr(self, name, torch.empty(0))

    def update(self, source: Tensor, adapted: Tensor) -> None:
        """Take in the two sets of (n, c) logits. The source's must be finite."""
        # Logits that are not finite count as changed, and as pointing at no class.
        is_finite = adapted.norm(dim=1).isfinite()
        pair = torch.stack([source, adapted.where(is_finite[:, None], 0)])
        is_changed = (pair[0].argmax(1) != pair[1].argmax(1)) | ~is_finite
        self.is_changed = torch.cat([self.is_changed, is_changed])[-WINDOW:]
        weight = min(1, len(source) / min(len(self.is_changed), _EVIDENCE_WINDOW))
        self.directions = _averaged(self.directions, directions_of(pair).mean(1), weight)
        self.lengths = _averaged(self.lengths, centred(pair).norm(dim=2).mean(1), weight)
        scores = answer_scores(pair, self.directions).nan_to_num(0, 0, -10)
        is_corrected = (pair[0] != pair[1]).any(1)  # Elsewhere the source model answered.
        gains = (scores[1] - scores[0]) * is_corrected
        self.gains = torch.cat([self.gains, gains])[-_EVIDENCE_WINDOW:]

    def estimate(
        self, source: Tensor, adapted: Tensor, calibration: Calibration, plausible: Tensor
    ) -> None:
        """Estimate whether the answers of the latest `update` are right.

        `plausible` is the (c,) share of the source's predictions of each class that can be.
        """
        pair, judge = (source, adapted.nan_to_num(0, 0, 0)), int(self.gains.mean() >= 0)
        # The side that the scores favour judges both.
        chances = calibration.chances(pair[judge], pair[1 - judge], self.lengths[judge])
        chances = (chances.flip(0) if judge else chances).T
        is_sources_word = (source == adapted).all(1) | (not judge)
        chances[is_sources_word] *= plausible[source.argmax(1)[is_sources_word], None]
        chances[:, 1] *= adapted.isfinite().all(1)
        self.chances = torch.cat([self.chances, chances])[-WINDOW:]

    def changed_share(self) -> float | None:
        return float(self.is_changed.mean()) if len(self.is_changed) else None

    def keeps_changing_answers(self) -> bool:
        """Return whether both halves of the evidence have a changed answer.

        A method may notice a drift a few images before the detector does, and that is no fault.
        """
        return all(half.any() for half in self.is_changed[-_EVIDENCE_WINDOW:].chunk(2))

    def accuracies(self) -> tuple[float | None, float | None]:
        """Return the estimates for the source and for the method."""
        source, adapted = self.chances.mean(0).tolist() if len(self.chances) else (None, None)
        return source, adapted

    def method_is_worse(self, was_worse: bool) -> bool:
        """Return whether the scores have proved that. It then holds until the method is level."""
        if len(self.gains) < _MIN_EVIDENCE:
            return False
        standard_error = (self.gains.var() / len(self.gains) + RESOLUTION**2).sqrt()
        return bool(self.gains.mean() < (0 if was_worse else -PROOF * standard_error))


def _averaged(running: Tensor, new: Tensor, weight: float) -> Tensor:
    return running.lerp(new, weight) if len(running) else new
