"""Choosing a candidate, either without labels or from the gains that a few labels measure."""

from collections.abc import Sequence
from typing import NamedTuple

from cuplot_plugin.check.labels import Gain
from cuplot_plugin.check.trial import WINDOW, Trial

ADAPT, DO_NOT, CANNOT_TELL = "adapt", "do not adapt", "cannot tell"
SOURCE, AUTO = 0, 1  # The unadapted model and cuplot_auto are the first two candidates.
_MIN_IMAGES = 2 * WINDOW
_MAX_IN_ONE_CLASS = 0.95  # With more of the predictions in one class, no shift can be measured.
_MIN_SHIFTED = 1 / 3  # This fraction of the stream must be shifted.
_MAX_IMBALANCE = 0.16  # Up to this imbalance, the classes count as even.
_MIN_BATCH_SIZE = 32  # A method that trusts each batch's statistics needs so many images.
_CLEAR_LEAD = 0.005  # A smaller difference in spread is a tie.
_FEW_CHANGES = 0.02  # Changing this fraction of the predictions can gain little.
_ASK = "Label to_label.csv to find out."


class Verdict(NamedTuple):
    answer: str
    chosen: int  # This is the index of the recommended candidate.
    reasons: list[str]


def judge(trials: Sequence[Trial]) -> Verdict:
    """Decide without labels whether the images are shifted, and if so, choose a candidate."""
    auto, count = trials[AUTO], len(trials[SOURCE].predicted)
    if count < _MIN_IMAGES:
        reason = f"It takes {_MIN_IMAGES} images to judge, and has {count}."
        return Verdict(CANNOT_TELL, SOURCE, [reason])
    largest_class = auto.predicted.unique(return_counts=True)[1].max()
    if not auto.shifts:
        reason = "With so few classes it takes a reference to judge. Give --reference DIR."
        return Verdict(CANNOT_TELL, SOURCE, [reason, _ASK])
    if largest_class > _MAX_IN_ONE_CLASS * count:
        reasons = ["The model puts nearly all images in one class, so no shift can be measured."]
        reasons.append(f"They may be of it, or badly shifted. {_ASK}")
        return Verdict(CANNOT_TELL, SOURCE, reasons)
    shifted = sum(shift > 0 for _, shift in auto.shifts) / len(auto.shifts)
    is_even = auto.imbalance <= _MAX_IMBALANCE
    ending = "." if shifted >= _MIN_SHIFTED else ", which is too little to act on."
    reasons = [
        f"cuplot_auto finds a shift that it can correct in {shifted:.0%} of the stream{ending}",
        f"The predicted classes are {'even' if is_even else 'uneven'}.",
    ]
    if shifted < _MIN_SHIFTED and is_even:
        return Verdict(DO_NOT, SOURCE, reasons)
    if shifted < _MIN_SHIFTED:
        return Verdict(CANNOT_TELL, SOURCE, [*reasons, f"Uneven classes can hide a shift. {_ASK}"])
    return _choose(trials, is_even, reasons)


def _choose(trials: Sequence[Trial], is_even: bool, reasons: list[str]) -> Verdict:
    """Under a shift, choose the safe candidate whose predictions tell most classes apart."""
    safe = [i for i in range(AUTO, len(trials)) if _is_safe(trials[i], is_even)]
    if risky := [trial.candidate.config for trial in trials if not _is_safe(trial, is_even)]:
        reasons.append(
            f"Passed over: {', '.join(risky)}. Without even classes and batches of "
            f"{_MIN_BATCH_SIZE} or more, such a method may gain more or do great harm. {_ASK}"
        )
    # cuplot_auto goes on guarding itself after the check, so another has to be clearly ahead.
    best = max(safe, key=lambda i: trials[i].spread + (_CLEAR_LEAD if i == AUTO else 0))
    source, chosen = trials[SOURCE], trials[best]
    name, spreads = chosen.candidate.config, f"{chosen.spread:.3f} against {source.spread:.3f}"
    changed, count = int((chosen.predicted != source.predicted).sum()), len(source.predicted)
    if chosen.spread >= source.spread + _CLEAR_LEAD:
        reason = (
            f"At equal confidence, {name} tells more classes apart than the unadapted model (a "
            f"spread of {spreads}), and no safe candidate clearly more."
        )
    elif not is_even:
        reason = f"No safe candidate tells more classes apart than the unadapted model. {_ASK}"
        return Verdict(CANNOT_TELL, SOURCE, [*reasons, reason])
    elif changed <= _FEW_CHANGES * count:
        reason = f"{name} changes only {changed} of {count} predictions, so there is little to gain"
        return Verdict(DO_NOT, SOURCE, [*reasons, f"{reason}."])
    else:  # With few classes, even wrong predictions reach them all.
        reason = (
            f"The spread does not tell {name} from the unadapted model ({spreads}), so the shift "
            "alone speaks for it. Labels would confirm that."
        )
    return Verdict(ADAPT, best, [*reasons, reason])


def _is_safe(trial: Trial, is_even: bool) -> bool:
    """Return whether the method guards against imbalance and small batches, or meets neither."""
    cfg = trial.candidate.cfg
    has_guards = cfg.MODEL.ADAPTATION in ("source", "cuplot_auto") or cfg.ROBUST.ENABLED
    return has_guards or (is_even and cfg.TEST.BATCH_SIZE >= _MIN_BATCH_SIZE)


def judge_by_labels(earlier: Verdict, gains: Sequence[Gain], labelled: int) -> Verdict:
    """Keep the earlier choice, unless the gains' intervals show that it was wrong."""
    prefix = f"From {labelled} labels: "
    if gaining := [i for i, gain in enumerate(gains) if gain.least > 0]:
        best = max(gaining, key=lambda i: gains[i].estimate)
        if earlier.chosen in gaining and gains[best].estimate - gains[earlier.chosen].estimate < 1:
            best = earlier.chosen
        estimate, least, most = gains[best]
        reason = f"it gains {estimate:.1f} points ({least:.1f} to {most:.1f})."
        return Verdict(ADAPT, best, [prefix + reason])
    if all(gain.most <= 1 for gain in gains):
        return Verdict(DO_NOT, SOURCE, [f"{prefix}no candidate can gain more than 1 point."])
    chosen = earlier.chosen if gains[earlier.chosen].estimate > 0 else SOURCE
    reason = "no gain is sure, and some are possible. Label all rows, or check more images."
    return Verdict(CANNOT_TELL, chosen, [prefix + reason])
