import pytest
import torch
import torch.nn.functional as F

from cuplot_plugin.base.status import Status
from cuplot_plugin.check.candidates import candidates
from cuplot_plugin.check.labels import Gain
from cuplot_plugin.check.recall import gives_up_a_rare_class
from cuplot_plugin.check.trial import Trial
from cuplot_plugin.check.verdict import NO_CURE, Verdict, judge, judge_by_labels

LEVEL = (0, 0, 0)


@pytest.mark.parametrize(
    ("drifted", "corrects", "imbalance", "rival", "expected"),
    [
        (None, True, 0, (0.02, 0, 0), ("adapt", 1)),
        (None, True, 3, (0.05, 0, 0), ("adapt", 2)),
        (True, True, 0, (0.2, -0.05, 0), ("adapt", 1)),  # It spreads few classes over many.
        (True, True, 0, (0.2, 0.2, -0.02), ("adapt", 1)),  # It crowds them.
        (True, False, 0, (0.05, 0, 0), ("adapt", 2)),
        (True, False, 0, LEVEL, (NO_CURE, 0)),
        (False, False, 3, (0.2, 0, 0), ("do not adapt", 0)),
        (None, False, 0, (0.05, 0, 0), ("do not adapt", 0)),
        (None, False, 0, (0.2, 0, 0), ("adapt", 2)),
        (None, False, 3, LEVEL, ("cannot tell", 0)),
    ],
)
def test_the_verdict_without_labels(drifted, corrects, imbalance, rival, expected):
    def trial(candidate, changes, measures):
        predicted, (score, clarity, spread) = (torch.arange(200) + changes) % 10, measures
        status = Status("before", 200, learned=200 * changes, shift=0, drifted=drifted)
        logits = F.one_hot(predicted).float()
        return Trial(candidate, logits, predicted, [status], 0.5, imbalance, spread, score, clarity)

    every = candidates((), [], has_batch_norm=False)
    trials = list(map(trial, every, (False, corrects, True), (LEVEL, LEVEL, rival)))
    assert judge(trials)[:2] == expected


@pytest.mark.parametrize(
    ("gains", "drifted", "barred", "expected"),
    [
        ([(5, 2, 8), (5.5, 2, 9)], None, [], ("adapt", 1)),
        ([(5, 2, 8), (9, 6, 12)], None, [], ("adapt", 2)),
        ([(5, 2, 8), (9, 6, 12)], None, [2], ("adapt", 1)),
        ([(-3, -6, 0), (-1, -2, 0.5)], None, [], ("do not adapt", 0)),
        ([(-3, -6, 0), (9, 6, 12)], True, [2], (NO_CURE, 0)),
        ([(2, -1, 5), (1, -2, 4)], None, [], ("cannot tell", 1)),
        ([(-1, -4, 2), (1, -2, 4)], None, [], ("cannot tell", 0)),
    ],
)
def test_the_verdict_with_labels(gains, drifted, barred, expected):
    every = [Gain(0, 0, 0), *(Gain(*gain) for gain in gains)]
    assert judge_by_labels(Verdict("adapt", 1, []), every, 50, drifted, barred, "")[:2] == expected


def test_a_candidate_that_finds_far_fewer_defects_is_passed_over():
    record = {"checked": 600, "classes": 2, "candidates": [{"class_counts": [[0, 550], [1, 50]]}]}
    record["recall"] = [
        {"label": 0, "images": 570, "found": [545, 570, 400]},
        {"label": 1, "images": 30, "found": [25, 10, 24]},
    ]
    assert [gives_up_a_rare_class(record, index) for index in range(3)] == [False, True, False]


def test_a_method_that_trusts_each_batch_is_passed_over_when_classes_come_in_runs():
    status, predicted = Status("before", 200, shift=0, drifted=True), torch.arange(200) // 10 % 10
    every, logits = candidates((), [], has_batch_norm=True), F.one_hot(predicted).float()
    trials = [
        Trial(candidate, logits, predicted, [status], 0.5, 0, 0, score, 0)
        for candidate, score in zip(every, (0, 0, 0.3, 0.3, 0.1), strict=True)
    ]
    assert every[judge(trials).chosen].config == "folder/cuplot_robust.yaml"
