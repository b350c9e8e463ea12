import pytest
import torch

from cuplot_plugin.blocks.imbalance import chi_square, class_frequencies


@pytest.mark.parametrize("classes", [2, 10, 100])
@pytest.mark.parametrize("share_present", [1, 0.5])
def test_chi_square_is_what_chance_does_not_explain(classes, share_present):
    samples, even = (
        torch.randint(int(classes * share_present), (200, 64)),
        torch.ones(classes) / classes,
    )
    found = [chi_square(class_frequencies(labels, classes), even, 64) for labels in samples]
    assert sum(found) / 200 == pytest.approx(1 / share_present - 1, abs=0.12)
