import pytest
import torch

from cuplot_plugin.check.candidates import candidates
from cuplot_plugin.check.labels import Gain
from cuplot_plugin.check.trial import Trial
from cuplot_plugin.check.verdict import Verdict, judge, judge_by_labels


@pytest.mark.parametrize(
    ("shift", "imbalance", "batch", "spreads", "expected"),
    [
        (2.5, 0, 64, [0.3, 0.5, 0.503, 0.4, 0.4], ("adapt", 1)),
        (2.5, 0, 64, [0.3, 0.5, 0.55, 0.4, 0.4], ("adapt", 2)),
        (2.5, 0, 8, [0.3, 0.5, 0.55, 0.6, 0.4], ("adapt", 1)),
        (2.5, 3, 64, [0.3, 0.3, 0.55, 0.6, 0.4], ("adapt", 4)),
        (2.5, 3, 64, [0.3, 0.3, 0.55, 0.6, 0.3], ("cannot tell", 0)),
        (2.5, 0, 64, [0.3, 0.3, 0.3, 0.3, 0.3], ("do not adapt", 0)),
        (0, 0, 64, [0.3, 0.3, 0.55, 0.6, 0.4], ("do not adapt", 0)),
        (0, 3, 64, [0.3, 0.3, 0.55, 0.6, 0.4], ("cannot tell", 0)),
    ],
)
def test_the_verdict_without_labels(shift, imbalance, batch, spreads, expected):
    every = candidates((), ["TEST.BATCH_SIZE", str(batch)], has_batch_norm=True)
    trials = [
        Trial(candidate, torch.arange(200), [(64, shift)], 0.5, imbalance, value, 200)
        for candidate, value in zip(every, spreads, strict=True)
    ]
    assert judge(trials)[:2] == expected


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([(5, 2, 8), (5.5, 2, 9)], ("adapt", 1)),
        ([(5, 2, 8), (9, 6, 12)], ("adapt", 2)),
        ([(-3, -6, 0), (-1, -2, 0.5)], ("do not adapt", 0)),
        ([(2, -1, 5), (1, -2, 4)], ("cannot tell", 1)),
        ([(-1, -4, 2), (1, -2, 4)], ("cannot tell", 0)),
    ],
)
def test_the_verdict_with_labels(gains, expected):
    every = [Gain(0, 0, 0), *(Gain(*gain) for gain in gains)]
    assert judge_by_labels(Verdict("adapt", 1, []), every, 50)[:2] == expected
