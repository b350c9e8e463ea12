import pytest
import torch
import torch.nn.functional as F

from cuplot_plugin.check.trial import imbalance, spread


def test_spread_ignores_confidence_and_counts_classes():
    varied, crowded = (F.one_hot(torch.arange(64) % used, 10) * 3.0 for used in (10, 2))
    assert spread((varied * 5,), 0.6) == pytest.approx(spread((varied,), 0.6), abs=1e-3)
    assert spread((varied,), 0.6) > 1.5 * spread((crowded * 5,), 0.6)


@pytest.mark.parametrize("classes", [2, 10, 100, 1000])
def test_imbalance_tells_balanced_classes_from_a_few(classes):
    def imbalances(present):
        labels = torch.randint(present, (40, 64), generator=torch.Generator().manual_seed(0))
        return torch.tensor([imbalance(9.0 * F.one_hot(one, classes)) for one in labels])

    assert imbalances(classes).median() < 0
    assert imbalances(max(1, classes // 20)).min() > 1
