import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.blocks import strong_augment
from cuplot_plugin.blocks.losses import contrastive_loss
from tests.methods.plain_loops import (
    STREAM,
    assert_same_learned_weights,
    average_into,
    float64_net,
    learning_net,
    step,
    symmetric,
)
from tests.support import batches, source_batches, tiny_net


def test_rmt_is_its_plain_loop():
    source = [(images.double(), labels) for images, labels in source_batches()]
    options = {"num_samples_warm_up": 24, "m_teacher_momentum": 0.9, "projection_dim": 7}
    tta = adapt(float64_net(), "rmt", source=source, **options)
    (model, learning), teacher = learning_net("all"), float64_net().train().requires_grad_(False)
    features = torch.cat([model[:-1](images).detach() for images, _ in source])
    labels = torch.cat([labels for _, labels in source])
    prototypes = torch.stack([features[labels == label].mean(0) for label in range(5)])
    w1, b1, w2, b2 = projector = copy.deepcopy(list(tta._contrast.parameters()))
    optimizer, rng = torch.optim.Adam(learning + projector), torch.Generator()
    rng.set_state(tta.generator.get_state())
    for (images, _), rate in zip(source, (5e-4, 1e-3), strict=False):
        optimizer.param_groups[0]["lr"] = rate
        step(optimizer, symmetric(model(images), teacher(images)).mean())
        average_into(teacher, model, 0.1)
    for number, images in enumerate(STREAM, start=2):
        z, view = model[:-1](images), model[:-1](strong_augment(images, rng))
        taught = teacher(images)
        assert_close(tta(images), model[-1](z) + taught)
        nearest = F.cosine_similarity(z[:, None], prototypes, dim=2).argmax(1)
        projected = F.linear(
            F.linear(torch.stack([prototypes[nearest], z, view]), w1, b1).relu(), w2, b2
        )
        loss = (symmetric(model[-1](z), taught) + symmetric(model[-1](view), taught)).mean() / 2
        replay = F.cross_entropy(model(source[number % 3][0]), source[number % 3][1])
        step(optimizer, loss + contrastive_loss(projected, 0.1).mean() + replay)
        average_into(teacher, model, 0.1)
    assert_same_learned_weights(tta, model)


def test_rmts_warm_up_leaves_each_rate_its_own_and_the_filter_alone():
    options = {"filter_lr": 0.3, "early_lr": 0.01, "num_samples_warm_up": 24}
    tta = adapt(tiny_net(), "rmt", source=source_batches(), **options)
    assert [group["lr"] for group in tta.get_updater().optimizer.param_groups] == [1e-3, 0.3, 0.01]
    assert not tta.model.log_gains.any()
    tta(batches(1)[0])
    assert tta.model.log_gains.all()


@pytest.mark.parametrize("predict", ["before", "after"])
def test_rmt_can_predict_with_the_student_alone(predict):
    images, tta = batches(1)[0], adapt(tiny_net(), "rmt", add_teacher=False, predict=predict)
    before, logits = tta.model(images), tta(images)
    assert_close(logits, (before if predict == "before" else tta.model(images)).detach())
