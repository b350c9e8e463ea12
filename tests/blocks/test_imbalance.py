import math

import pytest
import torch
import torch.nn.functional as F

from cuplot_plugin.blocks.imbalance import prediction_stats


@pytest.mark.parametrize("classes", [2, 10, 100, 1000])
def test_skew_tells_balanced_classes_from_a_few(classes):
    def skews(present):
        labels = torch.randint(present, (40, 64), generator=torch.Generator().manual_seed(0))
        return torch.tensor(
            [prediction_stats(9.0 * F.one_hot(one, classes)).imbalance for one in labels]
        )

    assert skews(classes).median() < 0
    assert skews(max(1, classes // 20)).min() > 1
    assert prediction_stats(torch.full((4, classes), math.nan)).imbalance == math.inf
