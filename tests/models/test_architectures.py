import hashlib
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.models.architectures import ARCHITECTURES, PUBLISHED_WEIGHTS
from cuplot_plugin.models.load import load_model
from tests.models.test_load import IMAGES, request
from tests.support import SHARED, assert_same, needs_shared


@needs_shared
@pytest.mark.parametrize(
    ("arch", "factory"),
    [
        ("small_resnet", "SmallResNet"),
        ("small_vit", "SmallViT"),
        ("resnet20", "ResNet20"),
        ("densenet100", "DenseNet100"),
    ],
)
def test_an_architecture_gives_the_logits_of_its_reference_implementation(arch, factory):
    weights = SHARED / "models" / f"{arch}.safetensors"
    reference = load_model(request(f"{weights.with_suffix('.py')}:{factory}", weights, classes=0))
    assert_close(load_model(request(arch, weights, classes=0))(IMAGES), reference(IMAGES))


@pytest.fixture
def served_weights(server, monkeypatch):
    """Serve random weights in place of ResNet-20's, in the format from before torch 1.6."""
    weights = ARCHITECTURES["resnet20"](10)[0].state_dict()
    stored = {"state_dict": {f"module.{name}": tensor for name, tensor in weights.items()}}
    torch.save(stored, server.root / "net.th", _use_new_zipfile_serialization=False)
    sha256 = hashlib.sha256((server.root / "net.th").read_bytes()).hexdigest()
    entry = replace(PUBLISHED_WEIGHTS["resnet20"], url=f"{server.url}/net.th", sha256=sha256)
    monkeypatch.setitem(PUBLISHED_WEIGHTS, "resnet20", entry)
    return weights


def test_published_weights_are_downloaded_once(served_weights, server, tmp_path):
    for classes in (10, 0):
        model = load_model(request("resnet20", classes=classes, checkpoint_dir=tmp_path))
        assert_same(model.network.state_dict(), served_weights)
    assert server.asked == ["/net.th"]


def test_published_weights_can_get_a_new_head(served_weights, tmp_path):
    model = load_model(request("resnet20", classes=3, checkpoint_dir=tmp_path, start="new_head"))
    assert_same(model.network.conv1.weight.data, served_weights["conv1.weight"])
    assert model(IMAGES).shape == (2, 3)


@pytest.mark.usefixtures("served_weights")
def test_other_classes_or_other_bytes_are_refused(server, tmp_path):
    with pytest.raises(InputError, match="10 classes, not 100"):
        load_model(request("resnet20", checkpoint_dir=tmp_path))
    torch.save(ARCHITECTURES["resnet20"](10)[0].state_dict(), server.root / "net.th")
    with pytest.raises(InputError, match="sha256"):
        load_model(request("resnet20", classes=10, checkpoint_dir=tmp_path))
