"""Comparisons with the code of the methods' own authors. docs/baselines.md has the results."""

import ast
import os
import runpy
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from cuplot_plugin import adapt
from cuplot_plugin.data.corruptions.registry import corrupt
from cuplot_plugin.models.test_beds import small_vit
from tests.support import SHARED, cifar100_test, needs_shared, small_model

CHECKOUTS = os.environ.get("CUPLOT_RELEASED")
TSD_CHECKOUT = os.environ.get("CUPLOT_TSD")


def _needs(folder, reason):
    """Return a decorator that skips a test without `folder`, and keeps its code on the CPU."""

    def decorate(test):
        for kind in (torch.Tensor, nn.Module):
            test = mock.patch.object(kind, "cuda", lambda self: self)(test)
        test = needs_shared(pytest.mark.filterwarnings("ignore")(test))
        return pytest.mark.skipif(not folder, reason=reason)(test)

    return decorate


needs_checkouts = _needs(CHECKOUTS, "set CUPLOT_RELEASED to a folder of checkouts")
needs_tsd_checkout = _needs(TSD_CHECKOUT, "set CUPLOT_TSD to a checkout of SakurajimaMaiii/TSD")


def load_definitions(file, changes=(), only=None, **names):
    """Return the file's definitions, without TorchScript or its repository's own imports."""
    text = (Path(CHECKOUTS) / file).read_text().replace("@torch.jit.script", "")
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    for node in ast.parse(text).body:
        is_import = isinstance(node, ast.Import | ast.ImportFrom)
        if isinstance(node, ast.ImportFrom) and node.level:
            continue
        if is_import or only is None or getattr(node, "name", "") in only:
            with suppress(ImportError):
                exec(ast.unparse(node), names)
    return SimpleNamespace(**names)


def pretrained_vit():
    """Return the small ViT as timm's own module, which takes images from `enlarge`."""
    model = small_vit(100)[0]
    model.load_state_dict(load_file(SHARED / "models" / "small_vit.safetensors"))
    return model.body.eval()


def enlarge(images):
    return 2 * nn.functional.interpolate(images, 96, mode="bilinear") - 1


def assert_same_predictions(
    name, ours, theirs, count=1280, size=128, prepare=lambda images: images, most=6
):
    """`most` predictions may differ: Adam turns the rounding of a tiny gradient into a step."""
    images, labels = (array[:count] for array in cifar100_test())
    stream = torch.from_numpy(corrupt(images, "gaussian_noise", 5, 0)).permute(0, 3, 1, 2) / 255
    batches = prepare(stream.contiguous()).split(size)
    with torch.no_grad():
        a, b = (torch.cat([m(x).argmax(1) for x in batches]).numpy() for m in (ours, theirs))
    errors = [100 * (predicted != labels).mean() for predicted in (a, b)]
    print(f"\n{name}: ours {errors[0]:.2f}, theirs {errors[1]:.2f}, {(a != b).sum()} differ")
    assert (a != b).sum() <= most
    assert errors[0] < 95


ON_THE_VIT = {"count": 512, "size": 64, "prepare": enlarge}


class Split(nn.Module):
    def __init__(self):
        super().__init__()
        model = small_model()
        self.featurizer, self.classifier = model.body, model.fc
        self.featurizer.n_outputs = model.fc.in_features
        self.featurizer.register_forward_pre_hook(lambda _, inputs: (inputs[0] - 0.5) / 0.25)

    def forward(self, images):
        return self.classifier(self.featurizer(images))


class Algorithm(nn.Module):
    def __init__(self, shape, classes, domains, hparams):
        super().__init__()
        self.hparams = hparams


def assert_matches_tast_repository(name):
    code = load_definitions("TAST/domainbed/adapt_algorithms.py", Algorithm=Algorithm, List=list)
    settings = {"filter_K": 20, "gamma": 1, "num_ensemble": 5, "lr": 1e-3, "tau": 10, "k": 4}
    settings |= {"init_mode": "kaiming_normal", "cached_loader": False}
    theirs = getattr(code, name.upper())(None, 100, 1, settings, Split())
    if name == "tast":  # our draws
        draws = torch.Generator().manual_seed(1)
        for weight in (theirs.mlps.weight, theirs.mlps.alpha_be, theirs.mlps.gamma_be):
            weight.data = torch.randn(weight.shape, generator=draws) * (2 / weight.shape[1]) ** 0.5
    assert_same_predictions(
        name, adapt(small_model(), name), lambda images: theirs(images, adapt=True), most=12
    )


class SplitForTsd(nn.Module):
    """The small model, in the parts that the released code expects."""

    def __init__(self):
        super().__init__()
        model = small_model().train()
        self.featurizer, self.classifier = model.body, nn.Sequential()
        self.featurizer.register_forward_pre_hook(lambda _, inputs: (inputs[0] - 0.5) / 0.25)
        self.classifier.add_module("fc", model.fc)

    def predict(self, images):
        return self.classifier(self.featurizer(images))


def assert_matches_tsd_repository(name):
    """TSD's repository has T3A, PL and SHOT-IM too."""
    code = SimpleNamespace(
        **runpy.run_path(str(Path(TSD_CHECKOUT) / "code" / "adapt_algorithm.py"))
    )
    model = SplitForTsd()
    learning = model.featurizer if name == "shot_im" else model
    optimizer = torch.optim.Adam(learning.parameters(), 1e-4)
    stepping = {"tsd": code.TSD, "pl": code.PseudoLabel, "shot_im": code.SHOTIM}
    bank = {"filter_K": 5} if name in ("t3a", "tsd") else {}  # small, so that entries are evicted
    theirs = code.T3A(model, **bank) if name == "t3a" else stepping[name](model, optimizer, **bank)
    ours = adapt(small_model(), name, **({"bank_size": 5} if bank else {}))

    images, labels = (array[:1280] for array in cifar100_test())
    stream = torch.from_numpy(corrupt(images, "gaussian_noise", 5, 0)).permute(0, 3, 1, 2) / 255
    predictions = [
        torch.cat([method(batch).argmax(1) for batch in stream.contiguous().split(128)]).numpy()
        for method in (ours, theirs)
    ]
    errors = [(predicted != labels).mean() for predicted in predictions]
    different = (predictions[0] != predictions[1]).sum()
    print(f"{name}: ours {errors[0]:.2%}, theirs {errors[1]:.2%}, {different} predictions differ")
    assert different <= 6  # Adam turns the rounding of a tiny gradient into a whole step
    assert errors[0] < 0.9
