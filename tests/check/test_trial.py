import pytest
import torch
import torch.nn.functional as F

from cuplot_plugin.check.trial import spread


def test_spread_ignores_confidence_and_counts_classes():
    varied, crowded = (F.one_hot(torch.arange(64) % used, 10) * 3.0 for used in (10, 2))
    assert spread((varied * 5,), 0.6) == pytest.approx(spread((varied,), 0.6), abs=1e-3)
    assert spread((varied,), 0.6) > 1.5 * spread((crowded * 5,), 0.6)
