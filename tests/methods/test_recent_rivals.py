"""The recent rivals against their equations, written out as plain loops in float64."""

import copy

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.base.losses import opinion_entropy
from cuplot_plugin.parts.augment import augment
from cuplot_plugin.parts.blocks import blocks_of
from cuplot_plugin.parts.tokens import class_attention, only_patches
from tests.methods.test_rivals import (
    STREAM,
    blend,
    entropy,
    net,
    plain,
    same_weights,
    step,
    symmetric,
)
from tests.support import assert_same, source_batches, tiny_net


def test_rdumb_is_eta_that_starts_again():
    tta = adapt(net(), "rdumb", d_margin=0.9, period=2)
    for pair in STREAM.split(2):
        eta = adapt(net(), "eata", d_margin=0.9)
        for images in pair:
            assert_same(tta(images), eta(images))
        same_weights(tta, eta.model)


def test_cmf_filters_the_weights_that_roid_learns():
    tta, roid = adapt(net(), "cmf", q=50), adapt(net(), "roid", momentum_src=1)
    source, hidden, variance, noise = net(), net(), 0, 50 * 28 / 38_400
    for images in STREAM:
        assert_close(tta(images), roid(images))
        blend(hidden, source, 0.01)
        variance = 0.99**2 * variance + noise
        kept = max((1 - noise) / (variance + 1 - noise), 0.89)
        variance *= kept
        blend(hidden, roid.model, 1 - kept)
        blend(roid.model, hidden, 0.01)
    same_weights(tta, roid.model)


def test_lame_reaches_the_fixed_point():
    model, images = net(), STREAM[0]
    unit = F.normalize(model[:-1](images))
    distances = (unit[:, None] - unit).norm(dim=2)
    affinity = (-(distances**2) / 2 / distances.sort().values[:, 4].mean() ** 2).exp()
    chances = adapt(net(), "lame")(images).exp()
    expected = (model(images).log_softmax(1) + affinity @ chances).softmax(1)
    assert_close(chances, expected, atol=1e-4, rtol=0)
    assert not torch.allclose(chances, model(images).softmax(1), atol=0.01)


@pytest.mark.parametrize("rate", [0, 0.1])
def test_neo_centres_the_features(rate):
    tta, model, mean = adapt(net(), "neo", rate=rate), net(), 0
    for count, images in enumerate(STREAM, start=1):
        features, share = model[:-1](images), rate or 1 / count
        mean = (1 - share) * mean + share * features.mean(0)
        assert_close(tta(images), model[-1](features - mean))


def test_zerosiam():
    (model, norms), predictor = plain("norm"), torch.eye(32).double().requires_grad_()
    optimizer = torch.optim.Adam([{"params": norms}, {"params": [predictor], "lr": 1e-2}], 1e-3)
    tta = adapt(net(), "zerosiam", predictor_scale=10)
    for images in STREAM:
        features = model[:-1](images)
        logits = model[-1](features)
        p, u = logits.detach().softmax(1), model[-1](features @ predictor.T).softmax(1)
        both_ways = ((u - p) * (u.log() - p.log())).sum(1)
        step(optimizer, (entropy(u.log()) + both_ways).mean())
        assert_close(tta(images), logits)
    same_weights(tta, model)


def opinion(logits):
    size = logits.norm(dim=1, keepdim=True)
    evidence = torch.cat([(logits / size * size.detach()).exp(), torch.full_like(size, 5)], 1)
    masses = evidence / evidence.sum(1, keepdim=True) + 1e-7
    return -(masses * masses.log()).sum(1)


def test_come_takes_the_place_of_tents_entropy_and_cannot_overflow():
    (model, norms), tta = plain("norm"), adapt(net(), "tent", come=True)
    optimizer = torch.optim.Adam(norms, 1e-3)
    for images in STREAM:
        step(optimizer, opinion(model(images)).mean())
        tta(images)
    same_weights(tta, model)
    assert opinion_entropy(torch.tensor([[1e4, 0.0]])).isfinite().all()


@pytest.mark.parametrize("name", ["eata", "rdumb", "sar", "deyo"])
def test_come_changes_each_entropy_method(name):
    options = {"margin_e0": 2} | ({"margin": 2, "plpd": -1} if name == "deyo" else {})
    usual, come = (adapt(net(), name, come=come, **options) for come in (False, True))
    for tta in (usual, come, usual, come):
        tta(STREAM[0])
    assert not torch.allclose(usual.model[1].bias, come.model[1].bias, atol=1e-9, rtol=0)


def test_rottas_first_step_is_on_its_bank_with_statistics_that_drift():
    images = STREAM[0]
    tta = adapt(net(), "rotta", memory_size=60, update_frequency=12, optim_method="SGD", lr=1)
    assert_close(tta(images), logits := net()(images))

    def drifted(model, x):
        for layer in model:
            if isinstance(layer, torch.nn.BatchNorm2d):
                variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
                mean, variance = (
                    layer.running_mean.lerp(mean, 0.05),
                    layer.running_var.lerp(variance, 0.05),
                )
                scale = layer.weight / (variance + layer.eps).sqrt()
                x = x * scale[:, None, None] + (layer.bias - mean * scale)[:, None, None]
            else:
                x = layer(x)
        return x

    order, (student, norms) = logits.argmax(1).argsort(stable=True), plain("norm")
    view = augment(images[order], torch.Generator().manual_seed(1))
    target = drifted(net(), images[order]).detach().softmax(1)
    losses = F.cross_entropy(drifted(student, view), target, reduction="none")
    optimizer = torch.optim.SGD(norms, 1, 0.9, nesterov=True)
    step(optimizer, (losses * torch.sigmoid((order - 12) / 60)).mean())
    same_weights(tta, student)


def test_rottas_bank_keeps_each_class_to_its_share():
    tta = adapt(net(), "rotta", memory_size=10)
    for images in STREAM:
        tta(images)
    assert tta._labels.value.bincount().max() == 2


def test_dplot_has_two_optimisers_and_predicts_from_four_views():
    (student, weights), teacher = plain("all"), net().train()
    optimizers = torch.optim.Adam([student[0].weight], 1e-3), torch.optim.Adam(weights, 1e-4)
    tta = adapt(net(), "dplot", blocks=["0"], m_teacher_momentum=0.9)
    for images in STREAM:
        both = torch.cat([images, images.flip(3)])
        logits, taught = student(both), teacher(both).detach()
        label = (taught[:12] + taught[12:]) / 2
        (early,) = torch.autograd.grad(entropy(logits).mean(), student[0].weight, retain_graph=True)
        step(optimizers[1], sum(symmetric(half, label).mean() for half in logits.split(12)))
        student[0].weight.grad = early
        optimizers[0].step()
        blend(teacher, student, 0.1)
        assert_close(tta(images), sum((logits + taught).split(12)))
    same_weights(tta, student)


def test_dplot_chooses_among_residual_blocks_by_source_data():
    resnet = torchvision.models.resnet18()
    assert blocks_of(resnet) == [f"layer{stage}.{at}" for stage in range(1, 5) for at in range(2)]
    tta = adapt(tiny_net(), "dplot", source=source_batches(), num_samples_warm_up=0)
    assert sorted(tta._chosen.tolist()) == [False, True]
    with pytest.raises(ValueError, match="Unknown block 'body'"):
        adapt(tiny_net(), "dplot", blocks=["body"])


def vit(library):
    torch.manual_seed(0)
    if library == "timm":
        sizes = {"img_size": 8, "patch_size": 2, "embed_dim": 12, "depth": 2, "num_heads": 2}
        return timm.models.VisionTransformer(**sizes, num_classes=5).double().eval()
    model = torchvision.models.VisionTransformer(8, 2, 2, 2, 12, 24, num_classes=5)
    torch.nn.init.normal_(model.heads.head.weight)
    return model.double().eval()


def test_the_class_tokens_attention_is_torchs():
    model, seen = vit("torchvision"), []
    layer = model.encoder.layers[-1].self_attention
    layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs))
    ours = class_attention(model, STREAM[0])
    assert_close(ours, layer(*seen[0])[1][:, 0, 1:])


def test_dropped_patches_are_unseen():
    for model in map(vit, ("timm", "torchvision")):
        changed, whole = STREAM[0].clone(), model(STREAM[0])
        changed[:, :, :2] = 0  # the first four patches
        with only_patches(model, torch.arange(4, 16).repeat(12, 1)):
            assert_close(model(changed), model(STREAM[0]))
            assert not torch.allclose(model(changed), whole)


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_rem(library):
    tta = adapt(vit(library), "rem", drop=0.2)
    model = copy.deepcopy(tta.model)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-3)
    for images in STREAM:
        order, views = class_attention(model, images).argsort(1), []
        for kept in (16, 12, 9):
            with only_patches(model, order[:, :kept]):
                views.append(model(images))
        loss = sum(
            F.cross_entropy(views[j], views[i].detach().softmax(1))
            + (entropy(views[i]) - entropy(views[j]).detach()).relu().mean()
            for i, j in ((0, 1), (0, 2), (1, 2))
        )
        step(optimizer, loss)
        assert_close(tta(images), views[0])
    assert not torch.allclose(tta.predict(STREAM[0]), vit(library)(STREAM[0]))
    hooked, resumed = (adapt(vit(library), "rem_curriculum") for _ in range(2))
    hooked(STREAM[0])
    resumed.load_state_dict(hooked.state_dict())
    assert_same(resumed(STREAM[1]), hooked(STREAM[1]))


def test_rem_names_the_models_that_it_takes():
    with pytest.raises(ValueError, match="VisionTransformer of timm or torchvision"):
        adapt(tiny_net(), "rem")
