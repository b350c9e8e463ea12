import argparse
import copy
import fractions
import sys
from collections import OrderedDict

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.models.checkpoint import load_weights, weights_sha256
from cuplot_plugin.models.load import ModelRequest, load_model
from cuplot_plugin.models.weight_files import read_weights
from tests.support import assert_same, tiny_net

IMAGES = torch.linspace(0, 1, 2 * 3 * 32 * 32).view(2, 3, 32, 32)
TRAINERS_OWN = dict.fromkeys(
    ["criterion.weight", "loss_fn.pos_weight", "val_acc.tp", "class_weights"], torch.ones(5)
)


def request(arch, checkpoint=None, **changes):
    fields = {"classes": 100, "source_dataset": "cifar100", "checkpoint_dir": None, "side": 0}
    fields |= {"torchvision_weights": "IMAGENET1K_V1", "mean": [], "std": []}
    return ModelRequest(arch=arch, checkpoint=checkpoint, **fields | changes)


def saved(tmp_path, content):
    torch.save(content, tmp_path / "weights.pt")
    return tmp_path / "weights.pt"


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: prefixed("module.", state),
        lambda state: {"state_dict": prefixed("_orig_mod.module.", state), "epoch": 3},
        pytest.param(
            lambda state: {"model": state, "opt": argparse.Namespace(lr=1)},
            marks=pytest.mark.skipif(torch.__version__ < "2.5", reason="torch allows no objects"),
        ),
        lambda state: {"model_dict": state, "best": torch.tensor(0.5)},
        lambda state: {"state_dict": prefixed("model.", state)},
        lambda state: {"state_dict": prefixed("model.", state) | TRAINERS_OWN},
        lambda state: {"state_dict": TRAINERS_OWN | prefixed("net._orig_mod.", state)},
        lambda state: {"state_dict": state | TRAINERS_OWN},
        lambda state: {k: v for k, v in state.items() if "num_batches" not in k},
    ],
)
def test_checkpoints_load_as_trainers_save_them(tmp_path, wrap):
    model, source = tiny_net(seed=1), tiny_net(seed=2)
    path = saved(tmp_path, wrap(source.state_dict()))
    assert weights_sha256(model) != weights_sha256(source)
    load_weights(model, read_weights(path), path)
    assert_same(model.state_dict(), source.state_dict())
    assert weights_sha256(model) == weights_sha256(source)


def test_a_shared_weight_may_be_stored_once(tmp_path):
    layer = nn.Linear(2, 2, bias=False)
    model = nn.Sequential(OrderedDict(a=layer, b=copy.copy(layer)))
    load_weights(model, {"a.weight": torch.ones(2, 2)}, tmp_path)
    assert (model.b.weight == 1).all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: {k: v for k, v in s.items() if k[0] != "8"}, r"2 missing \(8.weight, 8.bias\)"),
        (lambda s: s | {"9.weight": torch.ones(1)}, "1 not in the model"),
        (lambda s: s | {"8.bias": torch.ones(7)}, r"8.bias \(7,\) for \(5,\)"),
        (lambda s: s | {"8.bias": torch.full((5,), torch.nan)}, "1 not finite"),
        (
            lambda s: prefixed("model.", s) | {"head.weight": torch.ones(2, 5)},
            r"beside .*head\.weight.*MODEL\.CKPT_KEY model",
        ),
        (lambda s: {"weights": s}, "holds no weights"),
        (lambda s: {"model": s, "ratio": fractions.Fraction(1, 2)}, "could run code"),
        (lambda s: tiny_net(), "could run code"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(tmp_path, spoil, message):
    path = saved(tmp_path, spoil(tiny_net().state_dict()))
    with pytest.raises(InputError, match=message):
        load_weights(tiny_net(), read_weights(path), path)


@pytest.mark.parametrize("name", ["weights.pt", "weights.safetensors"])
def test_a_damaged_file_is_named(tmp_path, name):
    path = tmp_path / name
    with pytest.raises(InputError, match="no checkpoint file"):
        read_weights(path)
    (torch.save if name.endswith("pt") else save_file)(tiny_net().state_dict(), path)
    assert_same(read_weights(path), dict(tiny_net().state_dict()))
    for content in (path.read_bytes()[:-200], b"", b"hello"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="cut short"):
            read_weights(path)
    path.write_text("<!DOCTYPE html><title>Quota exceeded</title>")
    with pytest.raises(InputError, match="web page"):
        read_weights(path)


@pytest.mark.parametrize(
    ("arch", "build"),
    [
        ("resnet18", lambda: torchvision.models.resnet18(num_classes=100)),
        ("timm/resnet10t", lambda: timm.create_model("resnet10t", num_classes=100)),
    ],
)
def test_a_library_model_normalises_for_itself(tmp_path, arch, build):
    network = build().eval()
    model = load_model(request(arch, saved(tmp_path, network.state_dict())))
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert_close(model(IMAGES), network(normalise(IMAGES)))


def test_a_model_of_fixed_size_gets_resized_images(tmp_path):
    network = timm.create_model("vit_tiny_patch16_224", num_classes=100)
    model = load_model(request("vit_tiny_patch16_224", saved(tmp_path, network.state_dict())))
    assert (model.side, model.mean.flatten().tolist()) == (224, [0.5] * 3)
    assert model(IMAGES).shape == (2, 100)


def test_a_users_file_can_import_its_neighbours_and_be_given_an_input_format(tmp_path):
    folder = tmp_path / "my models"
    folder.mkdir()
    (folder / "my_layers.py").write_text("from torch.nn import Flatten\n")
    (folder / "net.py").write_text("from my_layers import Flatten\ndef make(): return Flatten()\n")
    model = load_model(request(f"{folder}/net.py:make", side=2, mean=[0.5], std=[1.0, 2.0, 4.0]))
    assert_close(
        model(torch.ones(1, 3, 8, 8))[0], torch.tensor([0.5, 0.25, 0.125]).repeat_interleave(4)
    )
    assert str(folder) not in sys.path


@pytest.mark.parametrize(
    ("arch", "changes", "message"),
    [
        ("{}", {}, "names no factory"),
        ("{}x.py:make", {}, "There is no file"),
        ("{}:maek", {}, "Did you mean 'make'"),
        ("{}:make", {}, "returned a int"),
        ("{}:needs", {}, "without arguments"),
        ("resnet5O", {}, "Did you mean 'resnet50'"),
        ("resnet18", {}, "1000 classes, not 100"),
        ("resnet18.a1_in1k", {}, "1000 classes, not 100"),
        ("resnet18.a1_in1", {}, "Did you mean 'resnet18.a1_in1k'"),
        ("resnet18.future_in1k", {}, "timm .* may be too old"),
        ("timm/futurenet", {}, "timm .* may be too old"),
        ("futurenet.in1k", {}, "timm .* may be too old"),
        ("resnet18", {"torchvision_weights": "V1"}, "IMAGENET1K_V1"),
        ("resnet18", {"mean": [0.1, 0.2]}, "MODEL.MEAN has 2 values"),
    ],
)
def test_a_wrong_model_is_named(tmp_path, arch, changes, message):
    (tmp_path / "net.py").write_text("def make(): return 1\ndef needs(width): pass\n")
    with pytest.raises(InputError, match=message):
        load_model(request(arch.format(tmp_path / "net.py"), **changes))


def test_a_timm_that_does_not_import_stops_only_its_own_models(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match="upgrade timm"):
        load_model(request("timm/resnet10t", start="random"))
    assert load_model(request("resnet18", start="random"))(IMAGES).shape == (2, 100)
