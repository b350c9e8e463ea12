"""The fields of check.json that come from the trials, and those that labels add."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from cuplot_plugin.check import labels, recall
from cuplot_plugin.check.trial import Trial
from cuplot_plugin.check.verdict import AUTO, SOURCE, Verdict, has_drifted, judge_by_labels
from cuplot_plugin.monitoring.comparison import WINDOW
from cuplot_plugin.shift.reference import Reference

# A check of release 0.1.0 lacks these.
DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("drifted", "class_mix_changed", "reference_accuracy", "pictures_sha256")),
    **dict.fromkeys(("changes", "alarms", "distances", "restored", "recall"), ()),
    **dict.fromkeys(("reference_recall", "reference_shares"), ()),
    "all_labelled": False,
}
_MAX_CHANGES = 3


def monitoring_fields(trials: Sequence[Trial], reference: Reference) -> dict[str, Any]:
    statuses, drifted = trials[AUTO].statuses, has_drifted(trials)
    changes = Counter(word for status in statuses for word in status.changes)
    fields: dict[str, Any] = {
        "drifted": drifted,
        "changes": [word for word, _ in changes.most_common(_MAX_CHANGES)],
        "shift": [(status.seen, status.shift) for status in statuses if status.shift is not None],
    }
    if drifted is not None:
        fields["class_mix_changed"] = any(status.class_mix_changed for status in statuses)
        shares = reference.class_frequencies.tolist()
        fields["reference_shares"] = [round(share, 5) for share in shares]
    if (accuracy := reference.calibration.accuracy) is not None:
        fields["reference_accuracy"] = round(100 * accuracy, 2)
        fields["reference_recall"] = [
            (label, round(right / images, 4))
            for label, (images, right) in enumerate(reference.calibration.class_counts.T.tolist())
            if images
        ]
    return fields


def candidate_fields(trials: Sequence[Trial], index: int) -> dict[str, Any]:
    trial = trials[index]
    classes, counts = trial.predicted.unique(return_counts=True)
    return {
        "learned": trial.statuses[-1].learned,
        "changed": int((trial.predicted != trials[SOURCE].predicted).sum()),
        "score": round(trial.score, 4) if torch.tensor(trial.score).isfinite() else None,
        "spread": round(trial.spread, 4),
        "confidence": round(trial.confidence, 4),
        "class_counts": torch.stack([classes, counts], 1).tolist(),
    }


def add_estimates(record: dict[str, Any], trials: Sequence[Trial]) -> None:
    """Add the monitor's estimates for the unadapted model and cuplot_auto, if it has any."""
    statuses = trials[AUTO].statuses
    full = [status for status in statuses if status.seen >= WINDOW] or statuses[-1:]
    for index, field in ((SOURCE, "source_accuracy"), (AUTO, "adapted_accuracy")):
        if estimates := [value for s in full if (value := getattr(s, field)) is not None]:
            record["candidates"][index]["accuracy"] = round(100 * fmean(estimates), 2)


def add_all_labels(record: dict[str, Any], truth: Tensor, predicted: Tensor) -> Verdict:
    """Judge by the (n,) labels of every image, against the (n, candidates) predictions."""
    is_right, gains = predicted == truth[:, None], []
    for candidate, own in zip(record["candidates"], is_right.T, strict=True):
        candidate["accuracy"] = round(100 * float(own.float().mean()), 2)
        wins, losses = own & ~is_right[:, SOURCE], ~own & is_right[:, SOURCE]
        gains.append(labels.paired_gain(int(wins.sum()), int(losses.sum()), len(truth)))
    record["all_labelled"] = True
    return _judged(record, gains, truth.tolist(), predicted.tolist(), "Check more images.")


def add_some_labels(record: dict[str, Any], known: Mapping[str, int]) -> Verdict:
    """Judge by the labels of some disputed images."""
    disputes, count = record["disputes"], len(record["candidates"])
    gains = [labels.gain(disputes, known, index, record["checked"]) for index in range(count)]
    by_path = {dispute["path"]: dispute["classes"] for dispute in disputes}
    remedy = "Label more rows."
    if len(known) == len(disputes[: labels.MAX_REQUESTED]):
        remedy = "For more labels, sort the images into class folders, and check those."
    record["all_labelled"] = False
    return _judged(record, gains, list(known.values()), [by_path[path] for path in known], remedy)


def _judged(
    record: dict[str, Any],
    gains: Sequence[labels.Gain],
    truth: Sequence[int],
    predicted: Sequence[Sequence[int]],
    remedy: str,
) -> Verdict:
    record["labelled"] = len(truth)
    record["recall"] = [row._asdict() for row in recall.count_found(truth, predicted)]
    for candidate, gain in zip(record["candidates"], gains, strict=True):
        candidate["gain"] = {name: round(value, 2) for name, value in gain._asdict().items()}
    barred = [index for index in range(len(gains)) if recall.gives_up_a_rare_class(record, index)]
    earlier = Verdict(**record["without_labels"])
    verdict = judge_by_labels(earlier, gains, len(truth), record["drifted"], barred, remedy)
    if barred:
        names = ", ".join(record["candidates"][index]["config"] for index in barred)
        verdict.reasons.append(f"Passed over, for giving up a rare class: {names}.")
    return verdict
