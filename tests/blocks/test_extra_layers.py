"""The input filter and the early layers, which any method can learn."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.registry import METHODS
from cuplot_plugin.core.method import Method
from tests.support import GENERAL, QUICK, assert_same, batches, tiny_net


def test_any_method_can_learn_the_wide_filter():
    tta = adapt(tiny_net(), "tent", filter_lr=0.1, wide_filter=True)
    tta(batches(1)[0])
    assert_close(tta.model.log_gains.abs(), torch.full((11,), 0.095), atol=1e-3, rtol=0)


def test_a_patch_embedding_can_be_left_out_of_the_early_layers():
    def learns(patches):
        model = nn.Sequential(nn.Conv2d(3, 3, 2, 2), tiny_net())
        adapt(model, "tent", early_lr=0.1, early_patches=patches)(batches(1)[0])
        return [layer.weight.requires_grad for layer in (model[0], model[1][0])]

    assert (learns(True), learns(False)) == ([True, True], [False, True])


STEPPING = [name for name in GENERAL if issubclass(METHODS.shipped[name], Method)]


@pytest.mark.parametrize("stages", [1, 3])
def test_the_filter_steps_once_a_batch_and_then_relaxes(stages):
    tta = adapt(tiny_net(), "cuplot", filter_lr=0.5, stages=stages)
    tta(batches(1)[0])
    # Adam's first step is its rate.
    assert_close(tta.model.log_gains.abs(), torch.full((2, 3), 0.45), rtol=0, atol=1e-3)
    assert_same(tta._teacher.log_gains, tta.model.log_gains)


@pytest.mark.parametrize("own_rows", [False, True])
@pytest.mark.parametrize(("every", "steps"), [(False, 1), (True, 3)])
def test_the_filter_can_step_in_every_stage(every, steps, own_rows):
    tta = adapt(
        tiny_net(), "cuplot", filter_lr=0.1, filter_every_stage=every, stages=3, own_rows=own_rows
    )
    tta(batches(1)[0])
    assert tta.get_updater().optimizer.state[tta.model.log_gains]["step"] == steps


@pytest.mark.parametrize("every", [False, True])
def test_a_split_rate_moves_the_filter_as_far_as_one_step(every):
    options = {"lr": 0, "beta": 0, "stages": 3, "split_rate": True, "filter_every_stage": every}
    tta = adapt(tiny_net(), "tent_curriculum", filter_lr=1e-3, **options)
    tta(batches(1)[0])
    assert tta.model.log_gains.abs().max().item() == pytest.approx(0.9e-3, rel=0.25)


def test_gains_are_bounded():
    tta = adapt(tiny_net(), "tent", filter_lr=1000)
    tta(batches(1)[0])
    assert tta.model.log_gains.abs().max() == 3


def test_early_layers_learn_at_their_own_rate():
    before, tta = tiny_net(), adapt(tiny_net(), "tent", early=1, early_lr=0.02)
    tta(batches(1)[0])
    moved = [(tta.model[at].weight - before[at].weight).abs().max().item() for at in (0, 1, 3)]
    assert moved == pytest.approx([0.02, 1e-3, 0], rel=1e-3)


@pytest.mark.parametrize("name", [name for name in STEPPING if name != "cuplot_auto"])
def test_every_method_takes_them_and_saves_them(name):
    options = {"filter_lr": 0.3, "early_lr": 0.01, **QUICK.get(name, {})}
    first, second = (adapt(tiny_net(), name, **options) for _ in range(2))
    for images in batches(2):
        first(images)
    assert first.model.log_gains.any()
    assert not torch.equal(first.model.network[0].weight, tiny_net()[0].weight)
    second.load_state_dict(first.state_dict())
    assert_same(second(images), first(images))
    first.reset()
    assert not first.model.log_gains.any()


def test_a_model_is_never_filtered_twice():
    model = adapt(tiny_net(), "cuplot", filter_lr=0.1).model
    assert adapt(model, "cuplot", filter_lr=0.1).model is model


def test_a_model_that_takes_no_images_is_refused():
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 3))
    with pytest.raises(InputError, match=r"LAYERS\.EARLY_LR 0"):
        adapt(model, "cuplot", early_lr=0.1)
    with pytest.raises(InputError, match=r"LAYERS\.FILTER_LR 0"):
        adapt(model, "cuplot", filter_lr=0.1)(torch.rand(8, 4))


@pytest.mark.parametrize("name", ["tent", "cuplot", "eata"])
def test_the_filter_fades_once_a_batch_however_many_steps_there_are(name):
    tta = adapt(tiny_net(), name, filter_lr=1e-12, steps=3)
    tta.model.log_gains.data.fill_(1)
    tta(batches(1)[0])
    assert_close(tta.model.log_gains.data, torch.full((2, 3), 0.9))
