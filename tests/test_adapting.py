"""The arguments of `adapt`."""

import warnings
from threading import Lock

import pytest
import torch
from torch import nn

from cuplot_plugin import adapt
from tests.gradients.oracle import Lambda
from tests.support import assert_same, batches, tiny_net
from tests.variants import after


@pytest.mark.parametrize(
    ("model", "name", "options", "message"),
    [
        (tiny_net, "cuplto", {}, "Did you mean 'cuplot'"),
        (tiny_net, "tent", {"stages": 2}, "Add _curriculum"),
        (tiny_net, "cuplot", {"momentum": 0.5}, "optim_momentum or m_teacher_momentum"),
        (tiny_net, "cuplot", {"lr": -1}, "OPTIM.LR is '-1'"),
        (tiny_net, "tent", {"optim_method": "SGD", "dampening": 0.1}, "OPTIM.NESTEROV"),
        (tiny_net, "source_curriculum", {}, "no gradient steps"),
        (tiny_net, "cuplot_curriculum", {}, "has a curriculum already"),
        (tiny_net, "deyo", {"aug_type": "occ", "margin": 0}, "OCCLUSION_SIZE"),
        (lambda: Lambda(lambda m, x: m.a(x), a=tiny_net(), lock=Lock()), "cuplot", {}, "TEACHER"),
        (
            lambda: Lambda(lambda m, x: torch.cdist(m.a(x), m.w), a=tiny_net(), w=torch.eye(5)),
            "shot_im",
            {},
            "its head",
        ),
        (lambda: nn.Linear(8, 3), "tent", {}, "nothing to adapt"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 3)), "cuplot", {}, "ADAPT_HEAD"),
        (lambda: tiny_net()[:6], "tent", {}, r"logits of shape \(12, classes\)"),
        pytest.param(
            lambda: torch.jit.trace(tiny_net(), batches(1)[0]),
            "tent",
            {},
            "TorchScript",
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="no TorchScript"),
        ),
        (lambda: "resnet50", "tent", {}, "torch.nn.Module"),
    ],
)
@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_mistakes_are_named(model, name, options, message):
    with pytest.raises(ValueError, match=message):
        adapt(model(), name, **options)(batches(1)[0])


def test_a_config_gives_the_method_and_its_options_under_any_keywords(tmp_path):
    (tmp_path / "mine.yaml").write_text("_BASE_: folder/deyo.yaml\nOPTIM: {LR: 0.02, BETA: 0.5}")
    with warnings.catch_warnings(action="error"):
        tuned = adapt(tiny_net(), config=tmp_path / "mine.yaml", lr=0.1)
        shipped = adapt(tiny_net(), config="cifar100_c/cuplot.yaml")
    by_hand = adapt(tiny_net(), "deyo", lr=0.1, beta=0.5, channels_last=True)
    assert_same(after(tuned).state_dict(), after(by_hand).state_dict())
    assert shipped.setting("LAYERS.FILTER_LR") == 0.15
    with pytest.raises(ValueError, match="Pass one of them"):
        adapt(tiny_net(), "tent", config="folder/tent.yaml")
    with pytest.raises(ValueError, match="source=None"):
        adapt(tiny_net(), config="cifar100_c/rmt.yaml")
    assert after(adapt(tiny_net(), config="cifar100_c/rmt.yaml", source=None)).status().learned


def test_the_default_is_cuplot_auto_and_takes_every_methods_options():
    with warnings.catch_warnings(action="error"):
        tta = adapt(tiny_net(), mixed_precision=True, temporal=True, enough=16)
    assert tta.state_origin().method == "cuplot_auto"


@pytest.mark.parametrize("keyword", ["lr", "stages", "teacher", "filter_lr", "CUPLOT.FLIP"])
def test_an_option_of_cuplot_without_a_name_says_to_name_it(keyword):
    with pytest.raises(ValueError, match='Name "cuplot"'):
        adapt(tiny_net(), **{keyword: 1})


def test_a_config_with_a_reference_asks_for_its_images(tmp_path):
    (tmp_path / "mine.yaml").write_text("_BASE_: folder/cuplot_auto.yaml\nSOURCE: {REFERENCE: 64}")
    with pytest.raises(ValueError, match="Pass reference_images"):
        adapt(tiny_net(), config=tmp_path / "mine.yaml")
    tta = adapt(tiny_net(), config=tmp_path / "mine.yaml", reference_images=batches(1, 32)[0])
    assert tta.state_dict()["_around_method.reference.count"] == 32
