import math

import torch
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.methods.plain_loops import (
    STREAM,
    assert_same_learned_weights,
    entropy_of,
    float64_net,
    learning_net,
)
from tests.support import assert_same


def test_sar_steps_with_plain_momentum_from_the_gradient_uphill():
    tta = adapt(float64_net(), "sar", lr=0.01, optim_method="Adam", reset_constant_em=0)
    (model, learning), margin = learning_net("norm"), 0.4 * math.log(5)
    optimizer = torch.optim.SGD(learning, 0.01, momentum=0.9)
    for images in STREAM:
        logits = model(images)
        assert_close(tta(images), logits)
        reliable = entropy_of(logits) < margin
        gradients = torch.autograd.grad(entropy_of(logits)[reliable].mean(), learning)
        climbs = [0.05 * g / torch.cat(gradients).norm() for g in gradients]
        torch._foreach_add_([p.data for p in learning], climbs)
        again = entropy_of(model(images))[reliable]
        optimizer.zero_grad()
        again[again < margin].mean().backward()
        torch._foreach_sub_([p.data for p in learning], climbs)
        optimizer.step()
    assert_same_learned_weights(tta, model)


def test_sar_starts_afresh_when_its_loss_is_low():
    tta = adapt(float64_net(), "sar", lr=0.01, reset_constant_em=9)
    tta(STREAM[0])
    assert_same(tta.model.state_dict(), float64_net().state_dict())
    assert not tta.get_updater().optimizer.state
