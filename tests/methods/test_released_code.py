"""Against the released code of NEO, COME, REM, DPLOT and TAST. See docs/baselines.md."""

import ast
import copy
import os
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from cuplot_plugin import adapt
from cuplot_plugin.data.corruptions.registry import corrupt
from cuplot_plugin.models.test_beds import small_vit
from tests.support import SHARED, cifar100_test, needs_shared, small_model

CHECKOUTS = os.environ.get("CUPLOT_RELEASED")
pytestmark = [
    pytest.mark.skipif(not CHECKOUTS, reason="set CUPLOT_RELEASED to a folder of checkouts"),
    pytest.mark.filterwarnings("ignore"),
    needs_shared,
]


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    for kind in (torch.Tensor, nn.Module):
        monkeypatch.setattr(kind, "cuda", lambda self: self)


def released(file, changes=(), only=None, **names):
    """The file's definitions, without decorators for TorchScript or its repository's imports."""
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


def vit():
    """timm's own module, which takes `enlarged` images."""
    model = small_vit(100)[0]
    model.load_state_dict(load_file(SHARED / "models" / "small_vit.safetensors"))
    return model.body.eval()


def enlarged(images):
    return 2 * nn.functional.interpolate(images, 96, mode="bilinear") - 1


def compare(name, ours, theirs, count=1280, size=128, prepare=lambda images: images, most=6):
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


ON_THE_VIT = {"count": 512, "size": 64, "prepare": enlarged}


@pytest.mark.parametrize(("file", "rate"), [("neo", 0), ("neo_cont", 0.1)])
def test_neo(file, rate):
    code = released(f"NEO/tta_library/{file}.py", get_device=lambda: "cpu")
    theirs = (code.NEO_Cont if rate else code.NEO)(vit(), 100)
    theirs.imagenet_mask = None
    compare(file, adapt(vit(), "neo", rate=rate), theirs, **ON_THE_VIT)


@pytest.mark.parametrize("name", ["tent", "eata", "sar"])
def test_come(name):
    """The released code has ImageNet's 1,000 classes written into it."""
    code = released(f"COME/{name}_come.py", [("1000", "100")])
    model = code.configure_model(vit())
    parameters, margin = code.collect_params(model)[0], 0.4 * 4.605170186
    options = {"come": True, "optim_method": "SGD", "lr": 1e-3, "nesterov": False}
    optimiser = torch.optim.SGD(parameters, 1e-3, 0.9)
    if name == "tent":
        theirs = code.Tent_COME(model, optimiser, None)
    elif name == "eata":
        theirs = code.EATA_COME(model, optimiser, e_margin=margin, d_margin=0.4)
        options["d_margin"] = 0.4
    else:
        sam = released("COME/sam.py").SAM(parameters, torch.optim.SGD, lr=1e-3, momentum=0.9)
        theirs, options = code.SAR_COME(model, sam), {"come": True, "lr": 1e-3}
    ours = adapt(vit(), name, **options)
    compare(f"{name} with COME", ours, theirs, **ON_THE_VIT)
    learned = [m.blocks[0].norm1.bias - vit().blocks[0].norm1.bias for m in (ours.model, model)]
    assert (learned[0] - learned[1]).norm() < 0.05 * learned[1].norm()


def test_rem():
    zoo = "rem/imagenet/robustbench/model_zoo"
    classes = ("Attention", "Block", "VisionTransformer", "_init_vit_weights")
    base = released(f"{zoo}/vision_transformer_rem.py", only=classes).VisionTransformer
    network = released(f"{zoo}/rem_vit.py", only=["vit_rem"], VisionTransformer_REM=base).vit_rem
    model = network(img_size=96, embed_dim=192, num_heads=3, num_classes=100)
    model.load_state_dict(vit().state_dict())
    code = released("rem/imagenet/rem.py", [("tokens = 196", "tokens = 36")])
    optimiser = torch.optim.Adam(code.collect_params(code.configure_model(model)), 1e-3)
    compare("rem", adapt(vit(), "rem"), code.REM(model, optimiser), **ON_THE_VIT)


def test_dplot():
    """Its stream alone, with given blocks. Its first step spoils the graph that its second uses,
    which today's PyTorch refuses, so here each tensor of that graph is a copy.
    """
    code = released("dplot/classification/methods/dplot.py", TTAMethod=nn.Module)
    theirs = code.DPLOT.__new__(code.DPLOT)
    nn.Module.__init__(theirs)
    theirs.model, theirs.hflip = small_model(), lambda images: images.flip(3)
    theirs.configure_model()
    theirs.model_ema = copy.deepcopy(theirs.model)
    theirs.optimizer = torch.optim.Adam(theirs.model.body[3].parameters(), 1e-3)
    theirs.ce_optimizer = torch.optim.Adam(theirs.model.parameters(), 1e-4)

    def step(images):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            return theirs.forward_and_adapt([images])

    compare("dplot", adapt(small_model(), "dplot", blocks=["body.3"]), step, most=12)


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


@pytest.mark.parametrize("name", ["tast", "tast_bn"])
def test_tast(name):
    code = released("TAST/domainbed/adapt_algorithms.py", Algorithm=Algorithm, List=list)
    settings = {"filter_K": 20, "gamma": 1, "num_ensemble": 5, "lr": 1e-3, "tau": 10, "k": 4}
    settings |= {"init_mode": "kaiming_normal", "cached_loader": False}
    theirs = getattr(code, name.upper())(None, 100, 1, settings, Split())
    if name == "tast":  # our draws
        draws = torch.Generator().manual_seed(1)
        for weight in (theirs.mlps.weight, theirs.mlps.alpha_be, theirs.mlps.gamma_be):
            weight.data = torch.randn(weight.shape, generator=draws) * (2 / weight.shape[1]) ** 0.5
    compare(name, adapt(small_model(), name), lambda images: theirs(images, adapt=True), most=12)
