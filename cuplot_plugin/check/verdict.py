"""Choosing a candidate, either without labels or from the gains that labels measure."""

from collections.abc import Collection, Sequence
from statistics import fmean
from typing import NamedTuple

from torch import Tensor

from cuplot_plugin.check.labels import Gain
from cuplot_plugin.check.trial import WINDOW, Trial
from cuplot_plugin.shift.scores import MIN_CLASSES, count_classes

ADAPT, DO_NOT, CANNOT_TELL = "adapt", "do not adapt", "cannot tell"
NO_CURE = "drifted, and adapting will not fix it"
SOURCE, AUTO = 0, 1  # The unadapted model and cuplot_auto are the first two candidates.
_MIN_IMAGES = 2 * WINDOW
_MAX_IN_ONE_CLASS = 0.95  # With more of the predictions in one class, no shift can be measured.
_MAX_IMBALANCE = 0.16  # Up to this imbalance, the classes count as even.
_FEW_CHANGES = 0.005  # Changing this share of the predictions can gain little.
# cuplot_auto goes on guarding itself after the check, so another's score must be clearly ahead:
_LEAD, _LEAD_WITHOUT_A_SHIFT = 0.03, 0.08
# and it may be only so far behind in these.
_CLARITY_SLACK, _SPREAD_SLACK = 0.02, 0.005
_RUNS = 0.1  # This is beyond chance, even for the fewest images that are judged.
_WORTHWHILE = 1  # points of accuracy
_ASK = "Label to_label.csv to find out."
_REMEDY = "Put the cause right, or train on some of the new images."


class Verdict(NamedTuple):
    answer: str
    chosen: int  # This is the index of the recommended candidate.
    reasons: list[str]


def has_drifted(trials: Sequence[Trial]) -> bool | None:
    """Return whether monitoring raised its alarm anywhere, or None if there is no reference."""
    alarms = [status.drifted for status in trials[AUTO].statuses]
    return None if None in alarms else any(alarms)


def judge(trials: Sequence[Trial]) -> Verdict:
    """Decide without labels whether the images are shifted, and if so, choose a candidate."""
    source, auto, drifted = trials[SOURCE], trials[AUTO], has_drifted(trials)
    if (count := len(source.predicted)) < _MIN_IMAGES:
        reason = f"It takes {_MIN_IMAGES} images to judge, and has {count}."
        return Verdict(CANNOT_TELL, SOURCE, [reason])
    if auto.statuses[-1].shift is None:
        reason = "With so few classes it takes a reference to judge. Give --reference DIR."
        return Verdict(CANNOT_TELL, SOURCE, [reason, _ASK])
    largest_class = auto.predicted.unique(return_counts=True)[1].max()
    if drifted is None and largest_class > _MAX_IN_ONE_CLASS * count:
        reason = "The model puts nearly all images in one class. They may be of it, or be shifted."
        return Verdict(CANNOT_TELL, SOURCE, [reason, f"Give --reference DIR. {_ASK}"])

    corrected, changed = auto.statuses[-1].learned, int((auto.predicted != source.predicted).sum())
    is_corrected = corrected > 0 and changed > _FEW_CHANGES * count
    if drifted is False and not is_corrected:
        return Verdict(DO_NOT, SOURCE, ["There is nothing to correct."])
    best = _best(trials, _LEAD if drifted or is_corrected else _LEAD_WITHOUT_A_SHIFT)
    if best != AUTO:
        name = trials[best].candidate.config
        reason = f"The answers of {name} score clearly better than the default method's."
        return Verdict(
            ADAPT, best, [reason, "It always adapts, so check again when the images change."]
        )
    if is_corrected:
        reason = (
            f"cuplot_auto proves a correction for {corrected / count:.0%} of the images, and "
            f"changes {changed} predictions. No other candidate scores clearly better."
        )
        return Verdict(ADAPT, AUTO, [reason])
    reason = "No candidate's answers score clearly better than the unadapted model's."
    if drifted:
        return Verdict(NO_CURE, SOURCE, [reason, f"{_REMEDY} Labels would confirm this."])
    if auto.imbalance <= _MAX_IMBALANCE:
        return Verdict(DO_NOT, SOURCE, [reason])
    return Verdict(CANNOT_TELL, SOURCE, [reason, f"Uneven classes can hide a shift. {_ASK}"])


def _best(trials: Sequence[Trial], lead: float) -> int:
    """Return cuplot_auto, unless another candidate is ahead by one measure and level by the others.

    The score alone can be gamed. Batch statistics raise its variety by spreading a few true classes
    over many, which costs clarity. Self-training raises clarity by crowding, which costs spread.
    """
    auto = trials[AUTO]
    if count_classes(auto.logits) < MIN_CLASSES:  # Their score is only their confidence.
        return AUTO
    has_runs = _comes_in_runs(auto.predicted)
    rivals = [
        index
        for index, trial in enumerate(trials)
        if index > AUTO
        and (trial.candidate.cfg.ROBUST.ENABLED or not has_runs)
        and trial.score > auto.score + lead
        and trial.clarity >= auto.clarity - _CLARITY_SLACK
        and trial.spread >= auto.spread - _SPREAD_SLACK
    ]
    return max(rivals, key=lambda index: trials[index].score, default=AUTO)


def _comes_in_runs(predicted: Tensor) -> bool:
    """Return whether neighbours share a class far more often than images of one stretch do.

    Methods without guards take each batch for a fair sample of the classes, which it then is not.
    """
    stretches = predicted.tensor_split(max(1, len(predicted) // (4 * WINDOW)))
    by_chance = fmean(float((part[:, None] == part).float().mean()) for part in stretches)
    return float((predicted[1:] == predicted[:-1]).float().mean()) > by_chance + _RUNS


def judge_by_labels(
    earlier: Verdict,
    gains: Sequence[Gain],
    labelled: int,
    drifted: bool | None,
    barred: Collection[int],
    remedy: str,
) -> Verdict:
    """Keep the earlier choice, unless the gains' intervals show that it was wrong.

    The `barred` candidates give up a rare class. `remedy` says how to narrow the intervals.
    """
    prefix = f"From {labelled} labels: "
    allowed = {index: gain for index, gain in enumerate(gains) if index not in barred}
    best = max(allowed, key=lambda index: allowed[index].estimate)
    if gaining := [index for index, gain in allowed.items() if gain.least > 0]:
        best = max(gaining, key=lambda index: gains[index].estimate)
    if earlier.chosen in (gaining or allowed) and (
        gains[best].estimate - gains[earlier.chosen].estimate < _WORTHWHILE
    ):
        best = earlier.chosen
    if gaining:
        reason = f"it gains {gains[best].estimate:.1f} points ({gains[best].interval()})."
        return Verdict(ADAPT, best, [prefix + reason])
    if all(gain.most <= _WORTHWHILE or gain.estimate <= 0 for gain in allowed.values()):
        reason = f"{prefix}no candidate gains anything that is worth having."
        if drifted:
            return Verdict(NO_CURE, SOURCE, [reason, _REMEDY])
        return Verdict(DO_NOT, SOURCE, [reason])
    chosen = best if best == earlier.chosen and gains[best].estimate > 0 else SOURCE
    return Verdict(
        CANNOT_TELL, chosen, [f"{prefix}no gain is sure, and some are possible. {remedy}"]
    )
