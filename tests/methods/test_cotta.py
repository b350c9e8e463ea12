import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.blocks import strong_augment
from tests.methods.plain_loops import (
    STREAM,
    assert_same_learned_weights,
    average_into,
    float64_net,
    learning_net,
    step,
    symmetric,
)


@pytest.mark.parametrize(("ap", "loss"), [(0, ""), (1, "symmetric")])
def test_cotta_is_its_plain_loop(ap, loss):
    tta = adapt(
        float64_net(), "cotta", ap=ap, loss=loss, n_augmentations=3, rst=0.1, m_teacher_momentum=0.9
    )
    (model, learning), teacher = learning_net("all"), float64_net().train().requires_grad_(False)
    tta._teacher[-1].bias.data[0] = teacher[-1].bias.data[0] = 1  # or the first gradient is zero
    optimizer, rng = torch.optim.Adam(learning, 1e-3), torch.Generator().manual_seed(1)
    for images in STREAM:
        taught = (
            sum(teacher(strong_augment(images, rng)) for _ in range(3)) / 3
            if ap
            else teacher(images)
        )
        assert_close(tta(images), taught)
        logits = model(images)
        step(
            optimizer,
            symmetric(logits, taught).mean()
            if loss
            else F.cross_entropy(logits, taught.softmax(1)),
        )
        average_into(teacher, model, 0.1)
        for own, source in zip(learning, float64_net().parameters(), strict=True):
            own.data = torch.where(
                torch.rand(own.shape, generator=rng) < 0.1, source.data, own.data
            )
    assert_same_learned_weights(tta, model)
