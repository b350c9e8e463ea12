"""What `status` counts, and the warning of a collapse."""

import warnings

import pytest
import torch

from cuplot_plugin import adapt
from tests.gradients.oracle import Lambda
from tests.support import batches, run_stream, tiny_net


def test_status_counts_samples():
    tta, images = adapt(tiny_net(), "tent", robust=True, gather=20, most_imbalance=1), batches(1)[0]
    images[0] = torch.nan
    counts = []
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="NaN"):
            tta(images)
        counts.append((tta.status().seen, tta.status().learned, tta.status().skipped))
    assert counts == [(12, 0, 1), (24, 22, 2)]
    tta.reset()
    assert tta.status() == adapt(tiny_net(), "tent").status()


def test_a_collapse_is_warned_of_once_and_varied_predictions_are_not():
    tta = adapt(Lambda(lambda m, x: x), "source")
    varied, stuck = torch.eye(10).repeat(10, 1), torch.eye(10)[[3] * 99 + [4]]
    with warnings.catch_warnings(action="error"):
        run_stream(tta, [varied] * 6 + [stuck] * 4)
    with pytest.warns(RuntimeWarning, match="99% of the last 500 are in 1 of 10") as caught:
        run_stream(tta, [stuck] * 3)
    assert len(caught) == 1
