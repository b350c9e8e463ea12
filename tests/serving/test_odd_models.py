"""Models that do something unusual give what their plain equivalents do, or a clear message."""

import copy
import math
import warnings

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torchvision.models import DenseNet, ResNet
from torchvision.models.resnet import BasicBlock
from torchvision.ops import FrozenBatchNorm2d

from benchmarks._measure import peak_megabytes
from cuplot_plugin import adapt, gradient_distance, stages
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.gradients.slow_path import gradients_of
from tests.gradients.oracle import Lambda
from tests.support import (
    GENERAL,
    QUICK,
    assert_same,
    batch_result,
    batches,
    run_stream,
    source_batches,
    tiny_net,
)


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
    tta = adapt(ODD_HEADS[name](), "cuplot")
    before = tta.state_dict()
    logits = [tta(images) for images in batches(2)][-1]
    assert logits.shape == (12, 5)
    assert logits.isfinite().all()
    fixed = [n for n, p in tta.model.named_parameters() if torch.equal(p, before[f"model.{n}"])]
    head = tta.head_for(batches(1)[0]).name
    assert {n.rpartition(".")[0] for n in fixed} == {head}
    assert head in ("8", "net.8", "6", "head")


def test_group_norm_behind_a_frozen_stem_learns_from_channels_last_input():
    def logits(**options):
        model = tiny_net()
        model[1] = nn.GroupNorm(2, 6)
        return run_stream(adapt(model, "tent", **options), batches(2))

    torch.testing.assert_close(logits(channels_last=True), logits(), atol=1e-3, rtol=1e-3)


def test_a_model_that_refuses_channels_last_still_runs():
    model = Lambda(
        lambda m, x: m.head(m.body(x).view(len(x), -1)), body=tiny_net()[:6], head=nn.Linear(32, 5)
    )
    expected = run_stream(adapt(copy.deepcopy(model), "cuplot"), batches(2))
    assert_same(run_stream(adapt(model, "cuplot", channels_last=True), batches(2)), expected)


pytestmark = pytest.mark.filterwarnings("ignore:(The score|Agreement) takes", "ignore:None of the")


def served(model, name, stream=None, **options):
    tta = adapt(model.double(), name, **QUICK.get(name, {}) | options)
    return torch.cat([tta(images) for images in (batches(2) if stream is None else stream)])


def confidence(logits):
    return logits.logsumexp(1)


def checkpointed(reentrant):
    def forward(m, x):
        return m.net[6:](checkpoint(m.net[1:6], m.net[0](x), use_reentrant=reentrant))

    return Lambda(forward, net=tiny_net())


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("name", ["tent", "sar", "eata", "cuplot", "cuplot_auto"])
def test_checkpointed_layers_behind_a_frozen_stem_learn(name, reentrant):
    options = {
        "sar": {"lr": 1, "margin_e0": 1},
        "eata": {"source": [(x.double(), y) for x, y in source_batches(1)]},
        "cuplot": {"exact": True, "lr_scale": 0},
    }.get(name, {})
    plain = Lambda(lambda m, x: m.net(x), net=tiny_net())
    assert_close(served(checkpointed(reentrant), name, **options), served(plain, name, **options))


@pytest.mark.parametrize("reentrant", [True, False])
def test_the_score_and_the_stages_see_such_layers(reentrant):
    odd, plain, images = checkpointed(reentrant), tiny_net(), batches(1)[0]
    for stem in (odd.net[0], plain[0]):
        stem.requires_grad_(False)
    assert_close(*(gradient_distance(model, images, confidence) for model in (odd, plain)))
    odd = checkpointed(reentrant)
    odd.net[0].requires_grad_(False)
    next(stages(odd, images, 1))[0].sum().backward()
    assert odd.net[1].weight.grad.any()


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_memory_efficient_densenet_adapts_as_the_plain_one(channels_last):
    def logits(efficient):
        torch.manual_seed(0)
        model = DenseNet(4, (2, 2), 8, 2, num_classes=5, memory_efficient=efficient)
        return served(model, "cuplot", torch.rand(2, 6, 3, 16, 16), channels_last=channels_last)

    assert_close(logits(True), logits(False))


@pytest.mark.parametrize("name", ["pl", "cotta", "cuplot"])
def test_cached_attention_biases_learn_and_both_heads_stay(name):
    sizes = {"embed_dim": (16, 16), "key_dim": 4, "depth": (1, 1), "num_heads": (2, 2)}
    model = timm.models.levit.LevitDistilled(32, num_classes=5, **sizes).eval()
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            nn.init.ones_(layer.weight)
    stream = torch.rand(2, 6, 3, 32, 32)
    with torch.no_grad():
        model.double()(stream[0].double())  # which fills the caches
    heads = [model.head.linear.weight, model.head_dist.linear.weight]
    before = [weight.clone() for weight in heads]
    options = {"pl": {"threshold": 0}, "cotta": {"rst": 0}}.get(name, {})
    assert served(model, name, stream, **options).isfinite().all()
    assert model.stages[0].blocks[0].attn.attention_biases.any()
    if name == "cuplot":
        assert_same(heads, before)


class OwnNorm(nn.Module):
    def __init__(self, normalises):
        super().__init__()
        self.normalises, self.gain = normalises, nn.Parameter(torch.ones(9))

    def forward(self, x):
        return self.gain * (x / x.norm(dim=1, keepdim=True) if self.normalises else x)


def beside_a_layer_norm(layer):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 9), layer, nn.LayerNorm(9), nn.Linear(9, 5))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: beside_a_layer_norm(OwnNorm(True)), "1 layers such as OwnNorm"),
        (lambda: tiny_net().append(nn.Softmax(1)), "look like probabilities"),
        (lambda: tiny_net(10).append(nn.Sigmoid()), "look like probabilities"),
        (
            lambda: Lambda(lambda m, x: m.net[3:](m.net[:3](x).detach()), net=tiny_net()),
            r"2 parameters such as net\.1\.weight",
        ),
    ],
)
def test_what_would_go_wrong_in_silence_is_warned_of_once(model, message):
    with pytest.warns(RuntimeWarning, match=message) as caught:
        served(model(), "tent")
    assert len(caught) == 1


def test_sound_models_get_no_warning():
    with warnings.catch_warnings(action="error"):
        served(beside_a_layer_norm(OwnNorm(False)), "tent")
        served(beside_a_layer_norm(OwnNorm(True)), "cuplot", stages=1)
        served(tiny_net().append(nn.LogSoftmax(1)), "tent")
        source = [(images.double(), labels) for images, labels in source_batches(1)]
        served(tiny_net(), "rmt", source=source, num_samples_warm_up=12, filter_lr=0.1)
        served(Lambda(lambda m, x: m.net(x), net=tiny_net(), aux=nn.Linear(2, 2)), "shot_im")


@pytest.mark.parametrize("ending", [lambda z: z, lambda z: (z / 2).log_softmax(1)])
@pytest.mark.parametrize("name", ["cuplot", "t3a", "tsd", "program", "tast"])
def test_reordered_classes_give_the_equivalent_models_logits(name, ending):
    order, plain = [2, 0, 4, 1, 3], tiny_net()
    for parameter in plain[-1].parameters():
        parameter.data = parameter.data[order]
    wrapper = Lambda(lambda m, x: ending(m.net(x)[:, order]), net=tiny_net())
    equivalent = Lambda(lambda m, x: ending(m.net(x)), net=plain)
    assert_close(served(wrapper, name), served(equivalent, name))


def test_one_logit_is_refused():
    with pytest.raises(ValueError, match=r"one logit.*zeros_like"):
        served(tiny_net(1), "source")


@pytest.mark.parametrize("name", GENERAL)
def test_masked_classes_are_never_predicted_and_stop_no_learning(name):
    mask = torch.tensor([0, -math.inf, 0, 0, -math.inf])
    tta = adapt(Lambda(lambda m, x: m.net(x) + mask, net=tiny_net()), name, **QUICK.get(name, {}))
    for images in batches(2):
        result = batch_result(tta, images)
        assert not result.logits.softmax(1)[:, mask < 0].any()
        assert result.is_finite.all()
        assert result.skipped_updates == 0


@pytest.mark.parametrize("name", ["tent", "cuplot_auto"])
def test_a_mask_is_as_if_its_classes_were_not_there(name):
    mask = torch.tensor([0, 0, 0, -math.inf, -math.inf])
    masked = Lambda(lambda m, x: m.net(x) + mask, net=tiny_net())
    narrow = Lambda(lambda m, x: m.net(x)[:, :3], net=tiny_net())
    assert_close(served(masked, name)[:, :3], served(narrow, name))


def test_memory_is_linear_in_the_classes():
    def megabytes(classes):
        tta = adapt(tiny_net(classes), "t3a", bank_size=1)
        return peak_megabytes(lambda: tta(batches(1)[0]), torch.device("cpu"))

    assert megabytes(4096) < 2.3 * megabytes(2048)
    with pytest.raises(ValueError, match="Use tsd or cuplot"):
        adapt(tiny_net(21_843), "program")(batches(1)[0])


class TrainReturnsNone(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)


@pytest.mark.parametrize("name", ["source", "norm_test", "tent", "rotta", "tast", "cuplot_auto"])
def test_a_model_whose_train_returns_none_adapts_as_the_plain_one(name):
    assert_same(served(TrainReturnsNone(*tiny_net()), name), served(tiny_net(), name))


def test_such_a_model_is_monitored_and_exported():
    images, usual = batches(2, 64)
    plain, odd = (
        adapt(model, "tent", reference_images=usual)
        for model in (tiny_net(), TrainReturnsNone(*tiny_net()))
    )
    assert_same(odd(images), plain(images))
    assert_same(odd.export()(images), plain.export()(images))


def with_encoder_under_no_grad():
    def forward(m, x):
        with torch.no_grad():
            features = m.net[:-1](x)
        return m.net[-1](features)

    return Lambda(forward, net=tiny_net())


@pytest.mark.parametrize("name", ["cuplot_auto", "sar", "tent", "rotta", "cuplot"])
def test_an_encoder_under_no_grad_is_warned_of_and_predicts(name):
    with pytest.warns(RuntimeWarning) as caught:
        logits = served(with_encoder_under_no_grad(), name)
    assert "get no gradient" in str(caught[0].message)
    assert logits.isfinite().all()


def test_under_no_grad_a_gradient_is_zero_and_a_distance_is_refused():
    model, images = with_encoder_under_no_grad().requires_grad_(False), batches(1)[0]
    scale = model.net[1].weight.requires_grad_()
    assert_same(gradients_of(model, model(images).sum(), [scale]), [torch.zeros(6)])
    with pytest.raises(InputError, match="no_grad"):
        gradient_distance(model, images, confidence)


def test_what_torch_export_made_is_refused():
    program = torch.export.export(tiny_net(), (batches(1)[0],))
    for model in (program, program.module(), nn.Sequential(program.module(), nn.Linear(5, 2))):
        with pytest.raises(InputError, match=r"torch\.export.*cannot be adapted"):
            adapt(model)


@pytest.mark.parametrize("name", ["tent", "cuplot_auto"])
@pytest.mark.parametrize(
    "layer",
    [
        timm.layers.RmsNorm2d(6),
        timm.layers.RmsNormAct2d(6),
        timm.layers.SimpleNorm2d(6),
        timm.layers.EvoNorm2dB0(6),
        timm.layers.EvoNorm2dS0(6, groups=2),
        timm.layers.FilterResponseNormAct2d(6),
        timm.layers.grn.GlobalResponseNorm(6, channels_last=False),
        FrozenBatchNorm2d(6),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_librarys_own_norm_layer_that_stays_frozen_is_warned_of(layer, name):
    model = tiny_net()
    model[1] = layer
    if name == "cuplot_auto":  # It also runs on a model in which no layer learns.
        model[4] = nn.Identity()
    with pytest.warns(RuntimeWarning, match=f"1 layers such as {type(layer).__name__}"):
        adapt(model, name)(batches(1)[0])


def test_a_backbone_is_refused_unless_something_classifies_its_features():
    images, resnet = torch.rand(4, 3, 32, 32), ResNet(BasicBlock, [1, 1, 1, 1])
    resnet.fc, backbone = nn.Identity(), timm.create_model("test_resnet", num_classes=0)
    for model in (backbone, nn.Sequential(backbone), resnet):
        with pytest.raises(InputError, match="features"):
            adapt(model, "source")(images)
    head = nn.Linear(backbone.num_features, backbone.num_features)
    assert adapt(nn.Sequential(backbone, head), "source")(images).isfinite().all()
    backbone.fc = head
    assert adapt(backbone, "source")(images).isfinite().all()
