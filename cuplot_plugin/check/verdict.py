"""Choosing a candidate: from the shift, the classes' balance and the spread; or from labels."""

from collections.abc import Sequence
from typing import NamedTuple

from cuplot_plugin.check.labels import Gain
from cuplot_plugin.check.trial import WINDOW, Trial
from cuplot_plugin.methods.cuplot_auto.detector import SHIFT_THRESHOLD

ADAPT, DO_NOT, CANNOT_TELL = "adapt", "do not adapt", "cannot tell"
_FEWEST = 2 * WINDOW  # images
_ONE_CLASS = 0.95  # of the predictions
_SHIFT_THRESHOLD_SHARE = 1 / 3  # of the stream
_EVEN = 0.16  # the most skew
_SOUND_BATCH = 32  # images, for a method that trusts each batch's statistics
_CLEAR_LEAD = 0.005  # in spread
_FEW_CHANGES = 0.02  # of the predictions, which bounds the gain
_LABEL = "Label to_label.csv to find out."


class Verdict(NamedTuple):
    answer: str
    chosen: int  # among the candidates: 0 is the unadapted model, and 1 is cuplot_auto
    reasons: list[str]


def judge(trials: Sequence[Trial]) -> Verdict:
    source, auto = trials[:2]
    if (count := len(source.predicted)) < _FEWEST:
        return Verdict(CANNOT_TELL, 0, [f"It takes {_FEWEST} images to judge, and has {count}."])
    if not auto.shifts or auto.predicted.unique(return_counts=True)[1].max() > _ONE_CLASS * count:
        reason = "The model puts nearly all images in one class, so no shift can be measured."
        return Verdict(CANNOT_TELL, 0, [reason, f"They may be of it, or badly shifted. {_LABEL}"])
    share = sum(shift > SHIFT_THRESHOLD for _, shift in auto.shifts) / len(auto.shifts)
    is_even, is_shifted = auto.skew <= _EVEN, share >= _SHIFT_THRESHOLD_SHARE and auto.learned > 0
    reasons = [
        f"The samples' gradients agree on a shift in {share:.0%} of the stream"
        + ("." if share >= _SHIFT_THRESHOLD_SHARE else ", which is too little to act on."),
        f"The predicted classes are {'even' if is_even else 'uneven'}.",
    ]
    if not is_shifted:
        if share >= _SHIFT_THRESHOLD_SHARE:
            reason = f"cuplot_auto found nothing that it could safely learn. {_LABEL}"
            return Verdict(CANNOT_TELL, 0, [*reasons, reason])
        hidden = [] if is_even else [f"Uneven classes can hide a shift. {_LABEL}"]
        return Verdict(DO_NOT if is_even else CANNOT_TELL, 0, reasons + hidden)
    safe = [at for at, trial in enumerate(trials) if at and _is_safe(trial, is_even)]
    if risky := [t.candidate.config for t in trials[1:] if not _is_safe(t, is_even)]:
        reasons.append(
            f"Passed over: {', '.join(risky)}. Without even classes and batches of {_SOUND_BATCH} "
            f"or more, such a method may gain more or do great harm. {_LABEL}"
        )
    # cuplot_auto goes on guarding itself after the check, so another has to be clearly ahead.
    best = max(safe, key=lambda at: trials[at].spread + _CLEAR_LEAD * (at == 1))
    chosen = trials[best]
    name, spreads = chosen.candidate.config, f"{chosen.spread:.3f} against {source.spread:.3f}"
    changed = int((chosen.predicted != source.predicted).sum())
    if chosen.spread >= source.spread + _CLEAR_LEAD:
        reason = (
            f"At equal confidence, {name} tells more classes apart than the unadapted model (a "
            f"spread of {spreads}), and no safe candidate clearly more."
        )
    elif not is_even:
        reason = f"No safe candidate tells more classes apart than the unadapted model. {_LABEL}"
        return Verdict(CANNOT_TELL, 0, [*reasons, reason])
    elif changed <= _FEW_CHANGES * count:
        reason = (
            f"{name} changes only {changed} of {count} predictions, so there is little to gain."
        )
        return Verdict(DO_NOT, 0, [*reasons, reason])
    else:  # with few classes, even wrong predictions reach them all
        reason = (
            f"The spread does not tell {name} from the unadapted model ({spreads}), so the shift "
            "alone speaks for it. Labels would confirm that."
        )
    return Verdict(ADAPT, best, [*reasons, reason])


def judge_by_labels(before: Verdict, gains: Sequence[Gain], labelled: int) -> Verdict:
    """Labels overrule the earlier choice where their intervals say that it was wrong."""
    lead = f"From {labelled} labels: "
    if sure := [at for at, gain in enumerate(gains) if gain.least > 0]:
        best = max(sure, key=lambda at: gains[at].estimate)
        keeps = before.chosen in sure and gains[best].estimate - gains[before.chosen].estimate < 1
        gain = gains[best := before.chosen if keeps else best]
        reason = f"it gains {gain.estimate:.1f} points ({gain.least:.1f} to {gain.most:.1f})."
        return Verdict(ADAPT, best, [lead + reason])
    if all(gain.most <= 1 for gain in gains):
        return Verdict(DO_NOT, 0, [lead + "no candidate can gain more than 1 point."])
    stands = before.chosen if gains[before.chosen].estimate > 0 else 0
    reason = "no gain is sure, and some are possible. Label all rows, or check more images."
    return Verdict(CANNOT_TELL, stands, [lead + reason])


def _is_safe(trial: Trial, is_even: bool) -> bool:
    is_sound = is_even and trial.candidate.cfg.TEST.BATCH_SIZE >= _SOUND_BATCH
    return trial.candidate.is_cautious or is_sound
