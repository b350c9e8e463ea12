"""The input filter and the early layers, which any method can learn."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.base.catalogue import METHODS
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.core.method import Method
from cuplot_plugin.parts.input_filter import Filtered
from tests.support import GENERAL, QUICK, assert_same, batches, source_batches, tiny_net

STEPPING = [name for name in GENERAL if issubclass(METHODS.shipped[name], Method)]


def filtered(images, brightness=(1, 1, 1), colour=(1, 1, 1)):
    module = Filtered(nn.Identity(), images)
    with torch.no_grad():
        module.log_gains.copy_(torch.tensor([brightness, colour]).log())
        return module(images)


def test_a_new_filter_changes_nothing():
    images = batches(1)[0]
    assert_same(filtered(images), images)
    assert_same(adapt(tiny_net(), "tent", filter_lr=1)(images), adapt(tiny_net(), "tent")(images))


@pytest.mark.parametrize("period", [2, 4, 8])
def test_each_band_scales_a_wave_by_its_formula(period):
    wave = torch.cos(2 * torch.pi * torch.arange(24.0) / period).expand(1, 3, 24, 24)
    b = torch.tensor(torch.pi / period).cos() ** 2  # the response of [1, 2, 1] / 4
    response = 1 + (2 - 1) * (1 - b) ** 2 + (0.5 - 1) * b * (1 - b) + (3 - 1) * (b - b**4)
    assert_close(filtered(wave, (2, 0.5, 3))[..., 4:-4], response * wave[..., 4:-4])


def test_brightness_and_colour_are_apart_and_flat_images_stay():
    images, gains = batches(1)[0], (0.2, 3, 0.5)
    grey = images.mean(1, keepdim=True).expand_as(images)
    assert_close(filtered(grey, colour=gains), grey)
    assert_close(filtered(images - grey, brightness=gains), images - grey)
    flat = torch.rand(2, 3, 1, 1).expand(2, 3, 5, 5)
    assert_close(filtered(flat, gains, gains), flat)


@pytest.mark.parametrize("stages", [1, 3])
def test_the_filter_steps_once_a_batch_and_then_relaxes(stages):
    tta = adapt(tiny_net(), filter_lr=0.5, stages=stages)
    tta(batches(1)[0])
    # Adam's first step is its rate.
    assert_close(tta.model.log_gains.abs(), torch.full((2, 3), 0.45), rtol=0, atol=1e-3)
    assert_same(tta._teacher.log_gains, tta.model.log_gains)


@pytest.mark.parametrize("own_rows", [False, True])
@pytest.mark.parametrize(("every", "steps"), [(False, 1), (True, 3)])
def test_the_filter_can_step_in_every_stage(every, steps, own_rows):
    tta = adapt(tiny_net(), filter_lr=0.1, filter_every_stage=every, stages=3, own_rows=own_rows)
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


def test_roid_pulls_each_weight_to_its_own_start():
    tta = adapt(tiny_net(), "roid", filter_lr=0.3, early_lr=0.01, momentum_src=0)
    tta(batches(1)[0])
    assert_same(tta.model.network.state_dict(), tiny_net().state_dict())


def test_rmts_warm_up_leaves_each_rate_its_own_and_the_filter_alone():
    options = {"filter_lr": 0.3, "early_lr": 0.01, "num_samples_warm_up": 24}
    tta = adapt(tiny_net(), "rmt", source=source_batches(), **options)
    assert [group["lr"] for group in tta._updater.optimizer.param_groups] == [1e-3, 0.3, 0.01]
    assert not tta.model.log_gains.any()
    tta(batches(1)[0])
    assert tta.model.log_gains.all()


def test_eatas_fisher_term_takes_channels_last_convolutions():
    models = tiny_net(), tiny_net().to(memory_format=torch.channels_last)
    plain, last = (adapt(m, "eata", source=source_batches(), early_lr=0.01) for m in models)
    assert_close(last._fisher.value, plain._fisher.value)


def test_a_model_is_never_filtered_twice():
    model = adapt(tiny_net(), filter_lr=0.1).model
    assert adapt(model, filter_lr=0.1).model is model


def test_a_model_that_takes_no_images_is_refused():
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 3))
    with pytest.raises(InputError, match=r"LAYERS\.EARLY_LR 0"):
        adapt(model, early_lr=0.1)
    with pytest.raises(InputError, match=r"LAYERS\.FILTER_LR 0"):
        adapt(model, filter_lr=0.1)(torch.rand(8, 4))


def test_the_entropy_term_and_the_two_way_teacher():
    images, model, teacher = batches(1)[0], tiny_net().train(), tiny_net().train()
    labels = (teacher(images) + teacher(images.flip(3))).softmax(1).detach()  # 2 × their mean
    logits = model(images)
    (F.cross_entropy(logits, labels) + 3 * F.cross_entropy(logits, logits.softmax(1))).backward()
    options = {"both_ways": True, "entropy": 3, "view": False, "head_weight": 1, "stages": 1}
    tta = adapt(tiny_net(), optim_method="SGD", optim_momentum=0, lr=1, **options)
    tta(images)
    assert_close(tta.model[1].weight, model[1].weight - model[1].weight.grad)


@pytest.mark.parametrize("predict", ["before", "after"])
def test_flip_averaging_changes_predictions_and_not_learning(predict):
    images = batches(1)[0]
    plain, both = (
        adapt(tiny_net(), "tent", lr=0.1, predict=predict, flip_average=on) for on in (False, True)
    )
    before, logits = plain.model(images.flip(3)), plain(images)
    mirrored = before if predict == "before" else plain.model(images.flip(3))
    assert_close(both(images), (logits + mirrored).detach() / 2)
    assert_same(both.state_dict()["model.1.weight"], plain.state_dict()["model.1.weight"])
    with pytest.raises(InputError, match=r"does not work with TEST\.FLIP_AVERAGE"):
        adapt(tiny_net(), flip_average=True, robust=True)
    with pytest.raises(InputError, match="RESET_AFTER_NUM_UPDATES"):
        adapt(tiny_net(), flip_average=True, reset_after_num_updates=3)


@pytest.mark.parametrize("predict", ["before", "after"])
def test_rmt_can_predict_with_the_student_alone(predict):
    images, tta = batches(1)[0], adapt(tiny_net(), "rmt", add_teacher=False, predict=predict)
    before, logits = tta.model(images), tta(images)
    assert_close(logits, (before if predict == "before" else tta.model(images)).detach())


@pytest.mark.parametrize("name", ["tent", "cuplot", "eata"])
def test_the_filter_fades_once_a_batch_however_many_steps_there_are(name):
    tta = adapt(tiny_net(), name, filter_lr=1e-12, steps=3)
    tta.model.log_gains.data.fill_(1)
    tta(batches(1)[0])
    assert_close(tta.model.log_gains.data, torch.full((2, 3), 0.9))
