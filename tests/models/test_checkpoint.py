"""Checkpoints as other trainers and earlier libraries wrote them."""

import re
from functools import partial

import pytest
import timm
import torch
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close
from torchvision import models
from torchvision.models import vision_transformer
from torchvision.transforms import Normalize

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.models.checkpoint import load_weights
from cuplot_plugin.models.load import ModelRequest, load_model
from cuplot_plugin.models.weight_files import read_weights
from cuplot_plugin.storage.tensor_files import write_tensors
from tests.support import assert_same, tiny_net

IMAGENET = Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@pytest.fixture
def load(tmp_path):
    def load(arch, content, side=0, classes=0, **more):
        path = content
        if isinstance(content, dict):
            torch.save(content, path := tmp_path / "weights.pt")
        fixed = arch, classes, "", path, tmp_path, "IMAGENET1K_V1", side, (), ()
        return load_model(ModelRequest(*fixed, **more))

    return load


def test_googlenet_loads_with_its_auxiliary_heads_and_either_input(load, caplog, tmp_path):
    network = models.googlenet(num_classes=3, init_weights=False).eval()
    images, weights = torch.rand(2, 3, 32, 32), network.state_dict()
    for stated, transforms in (("", True), ("true", True), ("false", False)):
        caplog.clear()
        network.transform_input = transforms
        model = load("googlenet", weights, classes=3, transform_input=stated)
        assert_same(model(images), network(IMAGENET(images)))
        assert ("set MODEL.TRANSFORM_INPUT false" in caplog.text) == (not stated)
    note = {"settings": {"MODEL.TRANSFORM_INPUT": "false"}}
    write_tensors(ours := tmp_path / "ours.safetensors", weights, note)
    assert not load("googlenet", ours, classes=3).network.transform_input


@pytest.mark.parametrize("auxiliary_classes", [0, 3, 1000])
def test_inception_loads_whatever_became_of_its_auxiliary_head(
    load, monkeypatch, auxiliary_classes
):
    for block in "ABCDE":  # which leaves 3M of its 24M parameters
        monkeypatch.setattr(models.inception, f"Inception{block}", torch.nn.Identity)
    network = models.inception_v3(num_classes=3, init_weights=False)
    network.AuxLogits.fc = torch.nn.Linear(768, auxiliary_classes or 1)
    if not auxiliary_classes:
        network.AuxLogits = None
    loaded = load("inception_v3", network.state_dict(), classes=3).network
    assert_same(loaded.fc.weight, network.fc.weight)
    assert loaded.aux_logits == (auxiliary_classes == 3)  # which keeps the hash of such weights


TINY_VIT = {"patch_size": 16, "num_layers": 1, "num_heads": 1, "hidden_dim": 8, "mlp_dim": 8}


@pytest.mark.parametrize(
    ("build", "now", "earlier"),
    [
        (partial(models.DenseNet, 4, (1, 1), 4), r"(norm|conv)([12])", r"\1.\2"),
        (partial(models.VisionTransformer, 32, **TINY_VIT), r"mlp\.0", "mlp.linear_1"),
        (partial(models.VisionTransformer, 32, **TINY_VIT), r"mlp\.3", "mlp.linear_2"),
        (partial(models.MNASNet, 0.1, 3), "^", "module."),
        (
            partial(timm.create_model, "convnext_atto", depths=(1,) * 4, dims=(8,) * 4),
            r"^head\.(norm\.)|^(head\.)fc\.",
            r"\1\2",
        ),
    ],
    ids=["densenet", "vit in", "vit out", "mnasnet", "convnext's authors"],
)
def test_earlier_names_load(tmp_path, build, now, earlier):
    source, model = build().state_dict(), build()
    renamed = {re.sub(now, earlier, name): tensor for name, tensor in source.items()}
    assert renamed.keys() != source.keys()
    load_weights(model, renamed, tmp_path)
    assert_same(model.state_dict(), source)


def test_a_buffer_that_the_model_now_computes_may_be_stored(tmp_path):
    model = tiny_net()
    model.register_buffer("index", torch.arange(3), persistent=False)
    load_weights(model, tiny_net(seed=1).state_dict() | {"index": torch.zeros(3)}, tmp_path)
    assert_same(model.state_dict(), tiny_net(seed=1).state_dict())
    assert model.index.tolist() == [0, 1, 2]


class TestSeveralSetsOfWeights:
    @pytest.fixture(autouse=True)
    def _two(self, tmp_path):
        self.last, self.average, self.path = tiny_net(seed=1), tiny_net(seed=2), tmp_path / "a.pt"

    def loaded(self, key):
        load_weights(model := tiny_net(), read_weights(self.path, key), self.path)
        return model.state_dict()

    @pytest.mark.parametrize(
        ("usual", "other"), [("state_dict", "state_dict_ema"), ("model", "ema")]
    )
    def test_it_says_which_it_took_and_how_to_choose(self, caplog, usual, other):
        averaged = AveragedModel(self.average).state_dict()
        torch.save({other: averaged, usual: self.last.state_dict()}, self.path)
        assert_same(self.loaded(other), self.average.state_dict())
        assert_same(self.loaded(usual), self.last.state_dict())
        assert not caplog.text
        assert_same(self.loaded(""), self.last.state_dict())
        assert (
            f"{usual} are used. To choose, set MODEL.CKPT_KEY to {usual} or {other}" in caplog.text
        )
        with pytest.raises(InputError, match=f"under best. Set MODEL.CKPT_KEY to one of: {other}"):
            self.loaded("best")

    def test_an_optimiser_is_no_other_set(self, caplog):
        optimiser = torch.optim.Adam(self.last.parameters())
        self.last(torch.rand(2, 3, 8, 8)).sum().backward()
        optimiser.step()
        torch.save({"model": self.last.state_dict(), "opt": optimiser.state_dict()}, self.path)
        assert_same(self.loaded(""), self.last.state_dict())
        assert not caplog.text

    def test_two_in_one_mapping_are_chosen_by_their_prefix(self):
        trainer = torch.nn.ModuleDict({"student": self.last, "teacher": self.average})
        torch.save({"state_dict": trainer.state_dict()}, self.path)
        with pytest.raises(InputError, match=r"MODEL\.CKPT_KEY student or teacher"):
            self.loaded("")
        for key in ("teacher", "state_dict.teacher"):
            assert_same(self.loaded(key), self.average.state_dict())


class TestATransformerAtAnotherSize:
    @pytest.fixture(autouse=True)
    def _small(self, monkeypatch):
        whole = vision_transformer._vision_transformer
        monkeypatch.setattr(
            vision_transformer, "_vision_transformer", lambda **k: whole(**k | TINY_VIT)
        )

    @pytest.mark.parametrize(
        ("arch", "build"),
        [
            pytest.param(
                "timm/test_vit",
                partial(timm.create_model, "test_vit", img_size=64),
                marks=pytest.mark.skipif(not timm.is_model("test_vit"), reason="timm is too old"),
            ),
            ("vit_b_16", partial(models.vit_b_16, image_size=64)),
        ],
    )
    def test_it_loads_at_the_size_that_it_was_tuned_at(self, load, tmp_path, arch, build):
        network, images = build(num_classes=3).eval(), torch.rand(2, 3, 64, 64)
        for parameter in network.parameters():  # torchvision's head starts at zero
            torch.nn.init.normal_(parameter, std=0.1)
        note = {"input": {"side": 64, "mean": [0.5], "std": [0.25]}}
        write_tensors(ours := tmp_path / "ours.safetensors", network.state_dict(), note)
        for model in (load(arch, network.state_dict(), side=64), load(arch, ours)):
            assert_close(model(images), network((images - model.mean) / model.std))
        for side in (0, 96):
            with pytest.raises(InputError, match=r"pos_embed.*MODEL\.INPUT_SIZE"):
                load(arch, network.state_dict(), side=side)
        assert load(arch, None, 64, 3, start="random")(images).shape == (2, 3)

    def test_training_starts_from_resampled_positions(self, load, monkeypatch):
        published = models.vit_b_16()
        published.encoder.pos_embedding.data.fill_(7)
        monkeypatch.setattr(
            "cuplot_plugin.models.torchvision_models._pretrained", lambda *_: published
        )
        positions = load("vit_b_16", None, 64, 3, start="new_head").network.encoder.pos_embedding
        assert_close(positions, torch.full((1, 17, 8), 7.0))
        with pytest.raises(InputError, match="cannot be built for 50 px"):
            load("vit_b_16", None, 50, 3, start="random")
