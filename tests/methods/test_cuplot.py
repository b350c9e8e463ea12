from collections import Counter
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from cuplot_plugin import adapt, gradient_distance
from cuplot_plugin.base.modules import MASKED
from cuplot_plugin.blocks.bank import MemoryBank
from cuplot_plugin.blocks.losses import entropy
from cuplot_plugin.core import step
from cuplot_plugin.methods.cuplot import Cuplot
from cuplot_plugin.methods.cuplot.class_prior import ClassPrior
from tests.digits import FADED, TRUTH, served, trained
from tests.gradients.oracle import Lambda
from tests.support import assert_same, batches, find_part, tiny_net

RECIPE = {"entropy": 2, "diversity": 3, "pull": 0.1}


@pytest.mark.parametrize(("with_teacher", "recipe"), [(True, {}), (False, {}), (True, RECIPE)])
def test_cuplot_is_the_method_in_the_docs(with_teacher, recipe):
    """docs/method.md, "One batch", as a plain loop with a list for a bank."""
    student, teacher, source = (tiny_net().double().train() for _ in range(3))
    head = student[-1].requires_grad_(False)
    norms = [*student[1].parameters(), *student[4].parameters()]
    rest = {"params": [student[0].weight, student[3].weight], "lr": 1e-4}
    optimizer = torch.optim.Adam([{"params": norms}, rest], 1e-3)
    bank = list(zip(F.normalize(head.weight), head(head.weight), strict=True))
    options = {"teacher": with_teacher, "bank_size": 3, "m_teacher_momentum": 0.9, **recipe}
    tta = adapt(tiny_net().double(), "cuplot", **options)

    def prototype(label):
        entries = [(entropy(y[None]).item(), z) for z, y in bank if y.argmax() == label]
        kept = [z for _, z in sorted(entries, key=lambda entry: entry[0])[:3]]
        return torch.stack(kept).mean(0)

    @torch.no_grad()
    def features_for_labels(images):
        own = student[:-1](images)
        return (own + teacher[:-1](images.flip(3))) / 2 if with_teacher else own

    for images in batches(3).double():
        hard = head(features_for_labels(images)).argmax(1)
        ranked = gradient_distance(
            student, images, lambda y, hard=hard: F.cross_entropy(y, hard, reduction="none")
        ).argsort()
        for new, admitted in ((ranked[:6], ranked[:6]), (ranked[6:], ranked)):
            features = features_for_labels(images)
            z, logits = F.normalize(features), head(features)
            bank += zip(z[new], logits[new], strict=True)
            prototypes = torch.stack([prototype(label) for label in range(5)])
            cosines = F.cosine_similarity((z - z.mean(0))[:, None], prototypes - z.mean(0), 2)
            label = 2 * (0.75 * logits.log_softmax(1) + 0.25 * (cosines / 0.1).log_softmax(1))
            p = student(images).softmax(1)
            terms = -label.softmax(1) * p.log() - recipe.get("entropy", 0) * p * p.log()
            terms += recipe.get("diversity", 0) * p * (p.mean(0).detach() + 1e-5).log()
            optimizer.zero_grad()
            terms[admitted].sum(1).mean().backward()
            optimizer.step()
        for slow, fast, first in zip(
            teacher.parameters(), student.parameters(), source.parameters(), strict=True
        ):
            slow.data = 0.9 * slow.data + 0.1 * fast.data
            fast.data += recipe.get("pull", 0) * (first.data - fast.data)
        assert_close(tta(images), student(images))
    assert_close(list(tta.model.parameters()), list(student.parameters()))


def test_as_printed_the_score_is_against_the_prediction_and_then_the_last_label():
    tta, images = adapt(tiny_net(), "cuplot", teacher=False, as_printed=True), batches(1)[0]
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
    assert calls == {"teacher": 1, "student": 3 + 1}  # the stages, and the prediction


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
    options = {"optim_method": "SGD", "class_prior": True, **RECIPE}
    tta = adapt(tiny_net(), "cuplot", stages=3, criterion=criterion, **options)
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


def test_the_pull_spares_the_input_filter():
    free, pulled = (adapt(tiny_net(), "cuplot", filter_lr=0.1, pull=pull) for pull in (0, 1))
    for method in (free, pulled):
        method(batches(1)[0])
    assert_close([*pulled.model.network.parameters()], [*tiny_net().parameters()])
    assert free.model.log_gains.any()
    assert_same(pulled.model.log_gains, free.model.log_gains)


@pytest.mark.parametrize("flip", [True, False])
def test_the_teacher_sees_the_mirror_image_unless_that_is_turned_off(flip):
    tta, images, seen = adapt(tiny_net(), "cuplot", flip=flip), batches(1)[0], []
    tta._teacher.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    tta(images)
    assert_same(seen, [images.flip(3) if flip else images])


def predictions(classes, count=2000, bias=0):
    """Return a fair model's logits over 20 classes, for samples of the given ones."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.tensor(classes)[torch.randint(len(classes), (count,), generator=generator)]
    return 2 * (torch.randn(count, 20, generator=generator) + 3.5 * F.one_hot(labels, 20)) + bias


def prior_after(*streams):
    prior = ClassPrior(torch.device("cpu"))
    for batch in torch.cat(streams).split(100):
        prior.update(batch)
    return prior.log_weights()


def test_the_prior_discounts_absent_classes_and_takes_them_back_when_they_come():
    few, every = predictions([0, 1, 2, 3]), predictions(range(20))
    assert not prior_after(few)[:4].any()
    assert prior_after(few)[4:].max() < -2
    assert not prior_after(every).any()
    assert not prior_after(few, every).any()


def test_the_prior_does_not_take_a_shifts_bias_for_a_class_mix():
    biased = predictions(range(20), bias=10 * (torch.arange(20) < 2))
    assert (biased.argmax(1) < 2).float().mean() > 0.8
    assert not prior_after(biased).any()


def test_the_prior_leaves_alone_the_classes_that_a_model_allows():
    masked = predictions(range(10)).masked_fill(torch.arange(20) >= 10, MASKED)
    assert not prior_after(masked)[:10].any()


def test_with_the_prior_few_classes_gain_and_the_export_and_a_state_keep_it():
    images, labels = (values[TRUTH < 3] for values in (FADED, TRUTH))
    with_prior, without, other = (
        adapt(trained(), "cuplot", flip=False, diversity=1, class_prior=prior)
        for prior in (True, False, True)
    )
    errors = [(served(tta, images).argmax(1) != labels).sum() for tta in (with_prior, without)]
    assert errors[0] < 0.8 * errors[1]
    other.load_state_dict(with_prior.state_dict())
    expected = with_prior.predict(images[-64:])
    assert not torch.allclose(expected, with_prior.model(images[-64:]), atol=1)
    assert_same(other.predict(images[-64:]), expected)
    assert_close(with_prior.export(images[-64:])(images[-64:]), expected, atol=1e-3, rtol=0)


def test_the_export_of_the_recipe_returns_the_models_own_type():
    model = Lambda(lambda m, x: SimpleNamespace(logits=m.net(x)), net=tiny_net())
    tta, images = adapt(model, config="cifar100_c/cuplot.yaml"), batches(1)[0]
    tta(images)
    assert_close(tta.export()(images).logits, tta.predict(images), atol=1e-3, rtol=0)


def test_a_subclass_that_predicts_in_its_own_way_gets_no_export_that_disagrees():
    class Doubled(Cuplot):
        def predict_as_is(self, images):
            return 2 * super().predict_as_is(images)

    tta, plain = (adapt(tiny_net(), method, predict="before") for method in (Doubled, Cuplot))
    assert_close(tta(batches(1)[0]), 2 * plain(batches(1)[0]))
    with pytest.raises(ValueError, match="network_for_export"):
        tta.export()


@pytest.mark.parametrize("keyword", ["view", "cuplot_weigh", "CUPLOT.SIMILARITY"])
def test_a_removed_option_says_what_to_do(keyword):
    with pytest.raises(ValueError, match=r"CUPLOT\.\w+ was removed in 0\.2\.0"):
        adapt(tiny_net(), "cuplot", **{keyword: False})
