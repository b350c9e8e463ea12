"""`with_curriculum` on our own kind of class."""

import copy

import pytest
import torch
from torch.testing import assert_close

from cuplot_plugin import Method, adapt, stages, with_curriculum
from tests.methods.test_baselines import shot_im_loss
from tests.support import GENERAL_AND_HOOKED, QUICK, assert_same, batches, tiny_net

HOOKED = [name for name in GENERAL_AND_HOOKED if name.endswith("_curriculum")]


@pytest.mark.parametrize("name", HOOKED)
def test_one_stage_is_the_unhooked_method_bit_for_bit(name):
    options = QUICK.get(name.removesuffix("_curriculum"), {})
    plain = adapt(tiny_net(), name.removesuffix("_curriculum"), **options)
    one, two = (adapt(tiny_net(), name, stages=count, **options) for count in (1, 2))
    for images in batches(4):
        assert_same(one(images), plain(images))
        two(images)
    assert_same(one.state_dict(), plain.state_dict())
    assert not torch.equal(two._updater.adapted[0], plain._updater.adapted[0])


@pytest.mark.parametrize("name", HOOKED)
def test_admitting_nothing_takes_no_step(name, monkeypatch):
    tta = adapt(tiny_net(), name, **QUICK.get(name.removesuffix("_curriculum"), {}))
    for images in batches(2):  # so that the optimiser has momentum
        tta(images)
    monkeypatch.setattr("cuplot_plugin.curriculum.loop.shares", lambda samples, count: [0])
    monkeypatch.setattr(tta, "end_batch", lambda: None)  # where some pull towards the source
    before = [p.clone() for p in tta._updater.adapted], copy.deepcopy(tta._updater.state_dict())
    assert before[1]
    tta(batches(1)[0])
    assert_same((tta._updater.adapted, tta._updater.state_dict()), before)


@pytest.mark.parametrize("name", HOOKED)
def test_what_is_done_once_for_a_batch_is_not_done_for_each_stage(name, monkeypatch):
    tta, calls = adapt(tiny_net(), name, stages=3), []
    for seam in ("begin_batch", "loss_calculation", "end_batch"):
        own = getattr(tta, seam)
        monkeypatch.setattr(tta, seam, lambda *a, f=own: (calls.append(f.__name__), f(*a))[1])
    tta(batches(1)[0])
    assert calls == ["begin_batch", *["loss_calculation"] * 3, "end_batch"]
    if hasattr(tta, "_bank"):
        assert len(tta._bank.entries()[0]) == 12 + 5 * ("tast_bn" not in name)


def test_a_filter_that_leaves_nothing_takes_no_step():
    tta = adapt(tiny_net(), "deyo_curriculum", plpd=1)
    tta(batches(1)[0])
    assert_same(tta.model.state_dict(), tiny_net().state_dict())
    assert not tta._updater.optimizer.state


@pytest.mark.parametrize("cumulative", [True, False])
def test_shot_ims_diversity_is_that_of_the_admitted_samples(cumulative):
    tta = adapt(tiny_net().double(), "shot_im_curriculum", stages=3, cumulative=cumulative)
    plain, images = tiny_net().double().train(), batches(1)[0].double()
    plain[-1].requires_grad_(False)
    optimizer = torch.optim.Adam(plain[:-1].parameters(), 1e-4)
    assert_close(tta(images), plain(images))  # it predicts before any stage
    for logits, admitted in stages(plain, images, 3, cumulative=cumulative):
        optimizer.zero_grad()
        shot_im_loss(logits[admitted]).backward()
        optimizer.step()
    assert_close(list(tta.model.parameters()), list(plain.parameters()))


def test_deyo_filters_within_the_admitted_samples():
    tta = adapt(tiny_net(), "deyo_curriculum", criterion="sequential", margin=9, plpd=-9)
    sizes, reached = [], []

    def watch(_, inputs, logits):
        sizes.append(len(logits))
        if logits.requires_grad:
            logits.register_hook(lambda gradient: reached.append(gradient.any(1).tolist()))

    tta(batches(1)[0])  # which has trial passes too
    tta.model.register_forward_hook(watch)
    tta(batches(1)[0])
    assert sizes == [12, 6, 12, 12]  # the batch, and then the shuffled tiles of the admitted
    assert reached == [[True] * 6 + [False] * 6, [True] * 12]


class Counting(Method):
    def __init__(self, model, factor=1.0, **options):
        super().__init__(model, **options)
        self.factor = factor
        self.register_buffer("calls", torch.zeros(3))

    def begin_batch(self, images):
        self.calls[0] += 1

    def loss_calculation(self, stage):
        self.calls[1] += 1
        return self.factor * stage.logits[stage.admitted].square().mean()

    def end_batch(self):
        self.calls[2] += 1


def test_a_users_class_keeps_its_arguments_and_does_its_once_a_batch_work_once():
    tta = with_curriculum(Counting)(tiny_net(), 2.0, stages=4, lr=0.01)
    for images in batches(2):
        tta(images)
    assert isinstance(tta, Counting)
    assert (tta.factor, tta.calls.tolist()) == (2, [2, 8, 2])
    tta.reset()
    assert tta.calls.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (type("Empty", (Method,), {}), r"Empty has no loss_calculation\(self, stage\)"),
        (type("Own", (Counting,), {"forward_and_adapt": print}), "overrides forward_and_adapt"),
        (with_curriculum(Counting), "has a curriculum already"),
        (torch.nn.Linear, r"lacks loss_calculation\(self, x\) and forward_and_adapt"),
        (dict, "lacks torch.nn.Module as a base"),
        ("tent", "Pass the class itself"),
    ],
)
def test_a_class_that_cannot_be_hooked_is_told_what_is_missing(method, message):
    with pytest.raises(ValueError, match=message):
        with_curriculum(method)


def test_a_loss_of_the_wrong_form_is_named():
    class PerSample(Method):
        def loss_calculation(self, stage):
            return stage.logits[stage.admitted].sum(1)

    with pytest.raises(ValueError, match=r"returned a tensor of shape \(6,\)"):
        with_curriculum(PerSample)(tiny_net())(batches(1)[0])
