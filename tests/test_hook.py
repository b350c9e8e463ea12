"""`with_curriculum` on subclasses of `Method`."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import Method, adapt, with_curriculum
from cuplot_plugin.blocks.bank import MemoryBank
from tests.support import GENERAL_AND_HOOKED, QUICK, assert_same, batches, find_part, tiny_net


@pytest.mark.parametrize(("cumulative", "sizes"), [(True, [4, 8, 12]), (False, [4, 4, 4])])
def test_stages_on_their_own_rows_forward_no_others(cumulative, sizes):
    options = {"teacher": False, "own_rows": True, "cumulative": cumulative, "predict": "before"}
    tta, seen = adapt(tiny_net(), "cuplot", stages=3, **options), []
    assert_close(tta(batches(1)[0]), tiny_net().train()(batches(1)[0]))
    tta.model.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    tta(batches(1)[0])
    assert seen == [12, *sizes]


@pytest.mark.parametrize("cumulative", [True, False])
def test_own_rows_change_nothing_where_samples_do_not_interact(cumulative):
    def learned(own_rows, **options):
        model = tiny_net().double()
        model[1], model[4] = nn.GroupNorm(2, 6).double(), nn.GroupNorm(2, 8).double()
        options |= {"own_rows": own_rows, "cumulative": cumulative}
        tta = adapt(model, "shot_im_curriculum", **options)
        return [tta(images) for images in batches(3).double()]

    assert_close(learned(True), learned(False))
    assert not torch.allclose(learned(True, lr=0)[-1], learned(True)[-1])


def test_a_split_rate_is_shared_by_the_stages_but_for_the_filters():
    options = {"stages": 3, "filter_lr": 0.1, "early": 1}
    split = adapt(tiny_net(), "tent_curriculum", split_rate=True, lr=0.3, early_lr=0.03, **options)
    slow = adapt(tiny_net(), "tent_curriculum", lr=0.3 / 3, early_lr=0.03 / 3, **options)
    for images in batches(3):
        assert_same(split(images), slow(images))
    assert not torch.allclose(split(images), tiny_net().train()(images), atol=0.1)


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
    assert not torch.equal(two.get_updater().adapted[0], plain.get_updater().adapted[0])


@pytest.mark.parametrize("name", HOOKED)
def test_admitting_nothing_takes_no_step(name, monkeypatch):
    tta = adapt(tiny_net(), name, **QUICK.get(name.removesuffix("_curriculum"), {}))
    for images in batches(2):  # so that the optimiser has momentum
        tta(images)
    monkeypatch.setattr("cuplot_plugin.curriculum.loop.stage_sizes", lambda samples, count: [0])
    monkeypatch.setattr(tta, "end_batch", lambda: None)  # where some pull towards the source
    before = (
        [p.clone() for p in tta.get_updater().adapted],
        copy.deepcopy(tta.get_updater().state_dict()),
    )
    assert before[1]
    tta(batches(1)[0])
    assert_same((tta.get_updater().adapted, tta.get_updater().state_dict()), before)


@pytest.mark.parametrize("name", HOOKED)
def test_what_is_done_once_for_a_batch_is_not_done_for_each_stage(name, monkeypatch):
    tta, calls = adapt(tiny_net(), name, stages=3), []
    for seam in ("begin_batch", "loss_calculation", "end_batch"):
        own = getattr(tta, seam)
        monkeypatch.setattr(tta, seam, lambda *a, f=own: (calls.append(f.__name__), f(*a))[1])
    tta(batches(1)[0])
    assert calls == ["begin_batch", *["loss_calculation"] * 3, "end_batch"]
    if name.removesuffix("_curriculum") in ("program", "tast", "tast_bn", "tsd"):
        rows_of_the_head = 0 if "tast_bn" in name else 5
        assert len(find_part(tta, MemoryBank).entries()[0]) == 12 + rows_of_the_head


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
