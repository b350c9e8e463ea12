"""When a method predicts, and how often it steps and resets."""

import torch

from cuplot_plugin import adapt
from tests.support import assert_same, batches, tiny_net


def test_prediction_comes_before_or_after_the_update():
    images = batches(1)[0]
    before, after = (
        adapt(tiny_net(), "tent", predict=when, lr=0.1) for when in ("before", "after")
    )
    assert_same(before(images), tiny_net().train()(images))
    assert_same(after(images), before.model(images))


def test_several_steps_predict_before_the_last():
    images, once = batches(1)[0], adapt(tiny_net(), "tent")
    assert_same(adapt(tiny_net(), "tent", steps=3)(images), [once(images) for _ in range(3)][-1])


def test_before_means_before_all_steps_when_it_is_asked_for():
    images = batches(1)[0]
    logits = adapt(tiny_net(), "tent", steps=3, predict="before")(images)
    assert_same(logits, tiny_net().train()(images))


def test_it_resets_after_so_many_updates():
    tta, stream = adapt(tiny_net(), "tent", reset_after_num_updates=2), batches(2)
    first, second = ([tta(images) for images in stream] for _ in range(2))
    assert_same(first, second)
    assert not torch.equal(first[1], tiny_net().train()(stream[1]))
