import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from cuplot_plugin.base.modules import norm_parameters
from cuplot_plugin.gradients.agreement import SampleGradients, agreement
from tests.gradients.oracle import Lambda, label_loss, per_sample_gradients
from tests.support import batches, tiny_net

MODELS = {
    "batch norm": tiny_net,
    "vit": lambda: timm.create_model(
        "vit_tiny_patch16_224", img_size=8, patch_size=4, depth=2, num_classes=5
    ),
}


def gradients_of(model, images):
    model.requires_grad_(False)
    norms = list(nn.ParameterList(norm_parameters(model)).requires_grad_())
    samples = SampleGradients(model, images, norms)
    with samples.tape:
        losses = label_loss(model(images))
    each, totals = samples.backward(losses, norms)
    return each, torch.cat([total.flatten() for total in totals])


@pytest.mark.filterwarnings("error::cuplot_plugin.base.errors.SlowGradientWarning")
@pytest.mark.parametrize("name", MODELS)
def test_one_pass_gives_each_samples_gradient_and_their_sum(name):
    model, images = MODELS[name]().double().eval(), batches(1)[0].double()
    each, total = gradients_of(model, images)
    expected = per_sample_gradients(model, images)
    assert_close(each @ each.T, expected @ expected.T)  # their columns are in another order
    assert_close(total, expected.sum(0))


def test_layers_that_no_rule_sees_are_differentiated_sample_by_sample():
    net, images = tiny_net().double(), batches(1)[0].double().requires_grad_()
    hidden = Lambda(lambda m, x: checkpoint(m.net, x, use_reentrant=True), net=net)
    with pytest.warns(UserWarning, match="backward pass for each sample"):
        each, total = gradients_of(hidden, images)
    assert_close(each, per_sample_gradients(net, images))
    assert_close(total, each.sum(0))


def test_it_is_the_mean_cosine_of_pairs_from_different_groups():
    generator = torch.Generator().manual_seed(0)
    gradients, groups = torch.randn(9, 4, generator=generator), torch.arange(9) % 4
    pairs = [(i, j) for i in range(9) for j in range(i) if groups[i] != groups[j]]
    cosines = [F.cosine_similarity(gradients[i], gradients[j], 0) for i, j in pairs]
    assert agreement(gradients, groups).mean == pytest.approx(float(sum(cosines)) / len(pairs))


def test_copies_of_a_sample_add_neither_agreement_nor_certainty():
    gradients = torch.randn(4, 50, generator=torch.Generator().manual_seed(0))
    once = agreement(gradients, torch.arange(4))
    copied = agreement(gradients.repeat(16, 1), torch.arange(4).repeat(16))
    assert copied == pytest.approx(once, rel=1e-4)


def test_its_error_is_the_spread_among_unrelated_gradients():
    draws = torch.randn(300, 20, 30, generator=torch.Generator().manual_seed(0))
    means, errors = torch.tensor([agreement(one, torch.arange(20) % 7) for one in draws]).T
    assert float(errors.mean()) == pytest.approx(float(means.std()), rel=0.15)


def test_one_group_or_a_gradient_that_is_not_finite_is_no_evidence():
    assert agreement(torch.ones(3, 2), torch.zeros(3)) == (0, 1)
    assert agreement(torch.full((3, 2), torch.inf), torch.arange(3)) == (0, 1)
