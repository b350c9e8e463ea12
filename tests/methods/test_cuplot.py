from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from cuplot_plugin import Stage, adapt, gradient_distance
from cuplot_plugin.blocks.bank import MemoryBank
from cuplot_plugin.blocks.losses import diversity_loss, entropy
from cuplot_plugin.blocks.views import flip_and_shift
from cuplot_plugin.core import step
from tests.support import assert_same, batches, find_part, tiny_net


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
    tta = adapt(
        tiny_net().double(), "cuplot", teacher=with_teacher, bank_size=3, m_teacher_momentum=0.9
    )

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
                view = student(flip_and_shift(images, generator))[admitted]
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
    tta, images = adapt(tiny_net(), "cuplot", teacher=False, score_label="soft"), batches(1)[0]
    tta(images)
    logits = tta.model(images)
    expected = F.cross_entropy(logits, tta.labels_for_record(None).softmax(1), reduction="none")
    assert_close(tta.score_loss(logits), expected)
    tta.begin_batch(images)
    assert gradient_distance(tta.model, images, tta.score_loss).max() < 1e-3  # rounding noise


def test_a_sample_enters_the_bank_once_however_often_it_is_learned():
    tta = adapt(tiny_net(), "cuplot", stages=3, steps=2)
    tta(batches(1)[0])
    assert len(find_part(tta, MemoryBank).entries()[0]) == 12 + 5  # and the head's five rows


def test_the_teacher_runs_once_a_batch_and_the_student_once_for_each_use():
    tta, calls = adapt(tiny_net(), "cuplot", stages=3), Counter()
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
    tta = adapt(tiny_net(), "cuplot", stages=3, criterion=criterion, optim_method="SGD")
    tta(batches(1)[0])
    images = batches(1)[0]
    with Watch():
        tta(images, difficulty=torch.arange(12))
    assert len(waits) == 3 + 1  # each stage's guard, and the check of the input


def test_a_batch_mixes_no_devices(monkeypatch):
    """On the meta device, a stray CPU tensor or a read of a value raises."""
    monkeypatch.setattr(step, "has_finite_gradients", lambda optimizer: True)
    monkeypatch.setattr("cuplot_plugin.core.method.is_float16_autocast", lambda device: False)
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: torch.enable_grad())
    model = tiny_net()
    adapt(model, "cuplot", stages=3)(batches(1)[0])  # the one probe of the model needs real values
    tta = adapt(model.to("meta"), "cuplot", stages=3, known_share=0.5)
    result = tta.adapt_and_report(batches(1)[0].to("meta"), torch.ones(12, device="meta"))
    assert result.logits.is_meta
    assert result.backends == {"torch"}


def test_no_rate_for_other_layers_freezes_them():
    tta = adapt(tiny_net(), "cuplot", lr_scale=0, adapt_head=True)
    tta(batches(1)[0])
    learning = [name for name, p in tta.model.named_parameters() if p.requires_grad]
    assert learning == ["1.weight", "1.bias", "4.weight", "4.bias"]


def test_the_recipes_terms_join_the_loss_which_then_ignores_the_logits_size():
    images, rows = batches(1)[0].double(), torch.arange(12)
    losses, logits = [], tiny_net().double()(images).detach().requires_grad_()
    for options in ({}, {"diversity": 2}, {"diversity": 2, "scale_free": True}):
        tta = adapt(tiny_net().double(), "cuplot", view=False, **options)
        tta.begin_batch(images)
        losses.append(tta.loss_calculation(Stage(images, logits, None, rows, rows)))
    assert_close(losses[1:], [losses[0] + 2 * diversity_loss(logits).mean()] * 2)
    along = [(torch.autograd.grad(loss, logits)[0] * logits).sum(1) for loss in losses[1:]]
    assert along[1].abs().max() < 1e-12 < along[0].abs().min()


def test_the_pull_is_to_the_source_and_the_teacher_takes_the_norms_alone():
    source, free = tiny_net(), adapt(tiny_net(), "cuplot", filter_lr=0.1)
    tta = adapt(
        tiny_net(), "cuplot", filter_lr=0.1, pull=0.25, fresh_norms=True, m_teacher_momentum=1
    )
    for method in (free, tta):
        method(batches(1)[0])
    student, teacher = tta.model.network, tta._teacher.network
    pairs = zip(free.model.network.parameters(), source.parameters(), strict=True)
    assert_close([*student.parameters()], [0.75 * new + 0.25 * old for new, old in pairs])
    assert_same(tta.model.log_gains, free.model.log_gains)
    assert_same((teacher[1].bias, teacher[0].weight), (student[1].bias, source[0].weight))


def test_samples_that_crowd_into_one_class_get_no_weight():
    images, rows = batches(1)[0], torch.arange(12)
    logits = (3 * torch.eye(5)[[0] * 8 + [1, 2, 3, 4]]).requires_grad_()
    tta = adapt(tiny_net(), "cuplot", teacher=False, weigh=True, entropy=1)
    tta.begin_batch(images)
    tta.loss_calculation(Stage(images, logits, torch.rand(12, 32), rows, rows)).backward()
    assert logits.grad.any(1).tolist() == [False] * 8 + [True] * 4


def test_the_entropy_term_and_the_two_way_teacher():
    images, model, teacher = batches(1)[0], tiny_net().train(), tiny_net().train()
    labels = (teacher(images) + teacher(images.flip(3))).softmax(1).detach()  # 2 × their mean
    logits = model(images)
    (F.cross_entropy(logits, labels) + 3 * F.cross_entropy(logits, logits.softmax(1))).backward()
    options = {"both_ways": True, "entropy": 3, "view": False, "head_weight": 1, "stages": 1}
    tta = adapt(tiny_net(), "cuplot", optim_method="SGD", optim_momentum=0, lr=1, **options)
    tta(images)
    assert_close(tta.model[1].weight, model[1].weight - model[1].weight.grad)
