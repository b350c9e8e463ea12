import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin.blocks.losses import (
    contrastive_loss,
    diversity_loss,
)


def contrast_by_hand(views, temperature):
    unit, terms = F.normalize(views, dim=2), []
    places = [(v, i) for v in range(len(views)) for i in range(views.shape[1])]
    for anchor in places:
        others = {p: (unit[anchor] @ unit[p] / temperature).exp() for p in places if p != anchor}
        total = sum(others.values())
        terms += [-(value / total).log() for p, value in others.items() if p[1] == anchor[1]]
    return sum(terms) / len(terms)


@pytest.mark.parametrize("kinds", [2, 3])
def test_the_contrastive_loss_follows_its_definition(kinds):
    views = torch.randn(kinds, 4, 6).double()
    assert_close(contrastive_loss(views, 0.5).mean(), contrast_by_hand(views, 0.5))


def test_diversity_has_the_gradient_of_the_mean_predictions_entropy():
    logits = torch.randn(12, 5, dtype=torch.float64, requires_grad=True)
    mean = logits.softmax(1).mean(0)
    losses = diversity_loss(logits).mean(), (mean * mean.log()).sum()
    assert_close(*(torch.autograd.grad(loss, logits) for loss in losses), atol=1e-5, rtol=0)
