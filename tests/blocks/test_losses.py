import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin.blocks.losses import (
    contrastive_loss,
    diversity_loss,
    entropy,
)
from cuplot_plugin.methods.cuplot_auto.losses import information_loss, leave_one_out_diversity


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


def test_scale_free_information_has_shot_ims_gradient_but_for_its_part_along_the_logits():
    logits = torch.randn(6, 5, dtype=torch.float64, requires_grad=True)
    mean = logits.softmax(1).mean(0)
    (plain,) = torch.autograd.grad(entropy(logits).sum() + 6 * (mean * mean.log()).sum(), logits)
    along = F.normalize(logits - logits.mean(1, keepdim=True), dim=1)
    (ours,) = torch.autograd.grad(information_loss(logits).sum(), logits)
    assert_close(ours, plain - along * (plain * along).sum(1, keepdim=True), atol=1e-3, rtol=0)


def test_crowding_has_the_diversity_gradient_but_for_a_change_of_temperature():
    logits = torch.randn(6, 40, dtype=torch.float64).mul(3).requires_grad_()
    chances = logits.softmax(1)
    others = (chances.sum(0) - chances + 8 / 40).log().detach()
    plain, sharper, ours = (
        torch.autograd.grad(losses.sum(), logits, retain_graph=True)[0]
        for losses in (chances * others, entropy(logits), leave_one_out_diversity(logits))
    )
    weight = (plain * logits).sum(1, keepdim=True) / (sharper * logits).sum(1, keepdim=True)
    assert_close(ours, plain - weight * sharper)


def test_diversity_has_the_gradient_of_the_mean_predictions_entropy():
    logits = torch.randn(12, 5, dtype=torch.float64, requires_grad=True)
    mean = logits.softmax(1).mean(0)
    losses = diversity_loss(logits).mean(), (mean * mean.log()).sum()
    assert_close(*(torch.autograd.grad(loss, logits) for loss in losses), atol=1e-5, rtol=0)
