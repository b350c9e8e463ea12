import warnings
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from cuplot_plugin import Stage, adapt, gradient_distance
from cuplot_plugin.base.losses import diversity, entropy
from cuplot_plugin.core import step
from cuplot_plugin.parts.bank import MemoryBank
from cuplot_plugin.parts.view import flip_and_shift
from tests.gradients.oracle import Lambda
from tests.support import assert_same, batches, seeded, tiny_net


@pytest.mark.parametrize("with_teacher", [True, False])
def test_cuplot_is_the_recipe_in_the_docs(with_teacher):
    """docs/method.md, "One batch", as a plain loop with a list for a bank."""
    student, teacher = tiny_net().double().train(), tiny_net().double().train()
    head = student[-1].requires_grad_(False)
    norms = [*student[1].parameters(), *student[4].parameters()]
    rest = {"params": [student[0].weight, student[3].weight], "lr": 1e-4}
    optimizer = torch.optim.Adam([{"params": norms}, rest], 1e-3)
    bank = list(zip(F.normalize(head.weight), head(head.weight), strict=True))
    generator = torch.Generator().manual_seed(1)
    labeller = teacher if with_teacher else student
    tta = adapt(tiny_net().double(), teacher=with_teacher, bank_size=3, m_teacher_momentum=0.9)

    def prototype(label):
        entries = [(entropy(y[None]).item(), z) for z, y in bank if y.argmax() == label]
        kept = [z for _, z in sorted(entries, key=lambda entry: entry[0])[:3]]
        return torch.stack(kept).mean(0)

    for images in batches(3).double():
        hard = labeller(images).argmax(1)
        ranked = gradient_distance(
            student, images, lambda y, hard=hard: F.cross_entropy(y, hard, reduction="none")
        ).argsort()
        for new, admitted in ((ranked[:6], ranked[:6]), (ranked[6:], ranked)):
            with torch.no_grad():
                z, logits = F.normalize(labeller[:-1](images)), labeller(images)
                bank += zip(z[new], logits[new], strict=True)
                prototypes = torch.stack([prototype(label) for label in range(5)])
                cosines = F.cosine_similarity((z - z.mean(0))[:, None], prototypes - z.mean(0), 2)
                label = 2 * (0.75 * logits.log_softmax(1) + 0.25 * (cosines / 0.1).log_softmax(1))
            label = label[admitted]
            loss = F.cross_entropy(student(images)[admitted], label.softmax(1))
            if with_teacher:
                view = student(flip_and_shift(images, True, 2, generator))[admitted]
                loss = loss + F.cross_entropy(view, label.softmax(1)) / 2
                loss = loss + F.cross_entropy(label, view.softmax(1)) / 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        for slow, fast in zip(teacher.parameters(), student.parameters(), strict=True):
            slow.data = 0.9 * slow.data + 0.1 * fast.data
        assert_close(tta(images), student(images))
    assert_close(list(tta.model.parameters()), list(student.parameters()))


def test_the_soft_score_is_against_the_prediction_and_then_the_last_label():
    tta, images = adapt(tiny_net(), teacher=False, score_label="soft"), batches(1)[0]
    tta(images)
    logits = tta.model(images)
    expected = F.cross_entropy(logits, tta._labels.softmax(1), reduction="none")
    assert_close(tta.score_loss(logits), expected)
    tta.begin_batch(images)
    assert gradient_distance(tta.model, images, tta.score_loss).max() < 1e-3  # rounding noise


def test_a_sample_enters_the_bank_once_however_often_it_is_learned():
    tta = adapt(tiny_net(), stages=3, steps=2)
    tta(batches(1)[0])
    assert tta._bank.features.any(2).sum() == 12 + 5  # and the head's five rows


def test_the_teacher_runs_once_a_batch_and_the_student_once_for_each_use():
    tta, calls = adapt(tiny_net(), stages=3), Counter()
    tta(batches(1)[0])
    for name, network in (("teacher", tta._teacher), ("student", tta.model)):
        network.register_forward_hook(lambda *_, name=name: calls.update([name]))
    tta(batches(1)[0])
    assert calls == {"teacher": 1, "student": 3 + 3 + 1}  # stages, views, prediction


@pytest.mark.parametrize("criterion", ["gradient", "random", "feature", "margin"])
def test_a_stage_waits_for_the_device_once(criterion):
    waits = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            name = func.overloadpacket.__name__
            by_mask = name.startswith("index") and isinstance(args[1], list | tuple)
            by_mask = by_mask and any(i is not None and i.dtype == torch.bool for i in args[1])
            if by_mask or name in ("_local_scalar_dense", "nonzero", "masked_select", "equal"):
                waits.append(name)
            return func(*args, **kwargs or {})

    # SGD, since on the CPU Adam reads its own step counts.
    tta = adapt(tiny_net(), stages=3, criterion=criterion, optim_method="SGD")
    tta(batches(1)[0])
    images = batches(1)[0]
    with Watch():
        tta(images, difficulty=torch.arange(12))
    assert len(waits) == 3 + 1  # each stage's guard, and the check of the input


def test_a_batch_mixes_no_devices(monkeypatch):
    """On the meta device, a stray CPU tensor or a read of a value raises."""
    monkeypatch.setattr(step, "has_finite_gradients", lambda optimizer: True)
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: torch.enable_grad())
    model = tiny_net()
    adapt(model, stages=3)(batches(1)[0])  # the one probe of the model needs real values
    tta = adapt(model.to("meta"), stages=3, known_share=0.5)
    logits = tta.forward_and_adapt(batches(1)[0].to("meta"), torch.ones(12, device="meta"))
    assert logits.is_meta
    assert tta.status().latest.backends == {"torch"}


def test_no_rate_for_other_layers_freezes_them():
    tta = adapt(tiny_net(), lr_scale=0, adapt_head=True)
    tta(batches(1)[0])
    learning = [name for name, p in tta.model.named_parameters() if p.requires_grad]
    assert learning == ["1.weight", "1.bias", "4.weight", "4.bias"]


def weight_normalised():
    model = tiny_net()
    with warnings.catch_warnings(action="ignore"):
        nn.utils.weight_norm(model[-1])
    return model


ODD_HEADS = {
    "weight norm, which deepcopy refuses": weight_normalised,
    "masked logits": lambda: Lambda(lambda m, x: m.net(x)[:, [0, 2, 4, 6, 8]], net=tiny_net(9)),
    "a convolution": lambda: nn.Sequential(
        *tiny_net()[:6], nn.Conv2d(8, 5, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    ),
    "declared first": lambda: Lambda(
        lambda m, x: m.head(m.body(x)), head=nn.Linear(9, 5), body=tiny_net(9)
    ),
}


@pytest.mark.parametrize("name", ODD_HEADS)
def test_any_head_is_found_and_stays_fixed(name):
    tta = adapt(ODD_HEADS[name]())
    before = tta.state_dict()
    logits = [tta(images) for images in batches(2)][-1]
    assert logits.shape == (12, 5)
    assert logits.isfinite().all()
    fixed = [n for n, p in tta.model.named_parameters() if torch.equal(p, before[f"model.{n}"])]
    head = tta.head_for(batches(1)[0]).name
    assert {n.rpartition(".")[0] for n in fixed} == {head}
    assert head in ("8", "net.8", "6", "head")


@seeded
@given(st.integers(1, 4), st.lists(st.integers(0, 15), min_size=1, max_size=5), st.integers(0, 99))
def test_the_bank_keeps_each_classs_surest_entries(capacity, sizes, seed):
    generator = torch.Generator().manual_seed(seed)
    features, logits = (torch.randn(sum(sizes), width, generator=generator) for width in (2, 3))
    bank = MemoryBank(capacity, torch.device("cpu"))
    for part in zip(features.split(sizes), logits.split(sizes), strict=True):
        bank.add(*part)
    for label, prototype in enumerate(bank.prototypes()):
        own = logits.argmax(1) == label
        kept = features[own][entropy(logits[own]).argsort()[:capacity]]
        assert_close(prototype, kept.sum(0) / max(1, len(kept)))


@pytest.mark.parametrize("flip", [False, True])
def test_the_view_is_a_shift_of_up_to_two_pixels_and_perhaps_a_flip(flip):
    image = torch.arange(2 * 6 * 7.0).view(1, 2, 6, 7)
    padded = F.pad(image, (2,) * 4, mode="replicate")[0]
    allowed = [padded[:, y : y + 6, x : x + 7] for y in range(5) for x in range(5)]
    allowed += [view.flip(-1) for view in allowed] if flip else []
    views = flip_and_shift(image.repeat(600, 1, 1, 1), flip, 2, torch.Generator().manual_seed(0))
    assert_same(views.unique(dim=0), torch.stack(allowed).unique(dim=0))


def test_diversity_has_the_gradient_of_the_mean_predictions_entropy():
    logits = torch.randn(12, 5, dtype=torch.float64, requires_grad=True)
    mean = logits.softmax(1).mean(0)
    losses = diversity(logits).mean(), (mean * mean.log()).sum()
    assert_close(*(torch.autograd.grad(loss, logits) for loss in losses), atol=1e-5, rtol=0)


def test_the_recipes_terms_join_the_loss_which_then_ignores_the_logits_size():
    images, rows = batches(1)[0].double(), torch.arange(12)
    losses, logits = [], tiny_net().double()(images).detach().requires_grad_()
    for options in ({}, {"diversity": 2}, {"diversity": 2, "scale_free": True}):
        tta = adapt(tiny_net().double(), view=False, **options)
        tta.begin_batch(images)
        losses.append(tta.loss_calculation(Stage(images, logits, None, rows, rows)))
    assert_close(losses[1:], [losses[0] + 2 * diversity(logits).mean()] * 2)
    along = [(torch.autograd.grad(loss, logits)[0] * logits).sum(1) for loss in losses[1:]]
    assert along[1].abs().max() < 1e-12 < along[0].abs().min()


def test_the_pull_is_to_the_source_and_the_teacher_takes_the_norms_alone():
    source, free = tiny_net(), adapt(tiny_net(), filter_lr=0.1)
    tta = adapt(tiny_net(), filter_lr=0.1, pull=0.25, fresh_norms=True, m_teacher_momentum=1)
    for method in (free, tta):
        method(batches(1)[0])
    student, teacher = tta.model.network, tta._teacher.network
    pairs = zip(free.model.network.parameters(), source.parameters(), strict=True)
    assert_close([*student.parameters()], [0.75 * new + 0.25 * old for new, old in pairs])
    assert_same(tta.model.log_gains, free.model.log_gains)
    assert_same((teacher[1].bias, teacher[0].weight), (student[1].bias, source[0].weight))


@pytest.mark.parametrize(("cumulative", "sizes"), [(True, [4, 8, 12]), (False, [4, 4, 4])])
def test_stages_on_their_own_rows_forward_no_others(cumulative, sizes):
    options = {"teacher": False, "own_rows": True, "cumulative": cumulative, "predict": "before"}
    tta, seen = adapt(tiny_net(), stages=3, **options), []
    assert_close(tta(batches(1)[0]), tiny_net().train()(batches(1)[0]))
    tta.model.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    tta(batches(1)[0])
    assert seen == [12, *sizes]


@pytest.mark.parametrize("cumulative", [True, False])
def test_own_rows_change_nothing_where_samples_do_not_interact(cumulative):
    def learned(own_rows):
        model = tiny_net().double()
        model[1], model[4] = nn.GroupNorm(2, 6).double(), nn.GroupNorm(2, 8).double()
        tta = adapt(model, "shot_im_curriculum", own_rows=own_rows, cumulative=cumulative)
        return [tta(images) for images in batches(3).double()]

    assert_close(learned(True), learned(False))


def test_a_split_rate_is_shared_by_the_stages_but_for_the_filters():
    options = {"stages": 3, "filter_lr": 0.1, "early": 1}
    split = adapt(tiny_net(), "tent_curriculum", split_rate=True, lr=0.3, early_lr=0.03, **options)
    slow = adapt(tiny_net(), "tent_curriculum", lr=0.3 / 3, early_lr=0.03 / 3, **options)
    for images in batches(3):
        assert_same(split(images), slow(images))


def test_a_patch_embedding_can_be_left_out_of_the_early_layers():
    def learns(patches):
        model = nn.Sequential(nn.Conv2d(3, 3, 2, 2), tiny_net())
        adapt(model, "tent", early_lr=0.1, early_patches=patches)(batches(1)[0])
        return [layer.weight.requires_grad for layer in (model[0], model[1][0])]

    assert (learns(True), learns(False)) == ([True, True], [False, True])


def test_samples_that_crowd_into_one_class_get_no_weight():
    images, rows = batches(1)[0], torch.arange(12)
    logits = (3 * torch.eye(5)[[0] * 8 + [1, 2, 3, 4]]).requires_grad_()
    tta = adapt(tiny_net(), teacher=False, weigh=True, entropy=1)
    tta.begin_batch(images)
    tta.loss_calculation(Stage(images, logits, torch.rand(12, 32), rows, rows)).backward()
    assert logits.grad.any(1).tolist() == [False] * 8 + [True] * 4
