"""Classifiers of transformers, from tiny saved folders."""

import csv
import json
import pickle
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.cli import main
from cuplot_plugin.config.load import load_config
from cuplot_plugin.data.image_files import read_image
from cuplot_plugin.experiment.inputs import model_request
from cuplot_plugin.models import huggingface
from cuplot_plugin.models.load import load_model
from tests.support import noise, write_classes

NAMES = ["ant", "bee", "tench, Tinca tinca"]
PROCESSORS = {
    "ViT": {"size": {"height": 32, "width": 32}, "image_mean": [0.1, 0.2, 0.3]},
    "ConvNext": {"size": {"shortest_edge": 32}, "crop_pct": 0.875},
    "MobileViT": {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}},  # BGR
    "EfficientNet": {"size": {"height": 32, "width": 32}, "rescale_offset": True},
}


@pytest.fixture
def transformers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pytest.importorskip("transformers")


def save(transformers, processor="ViT", kind="ViTForImageClassification", size=None):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": size or 32, "patch_size": 16}
    config = transformers.ViTConfig(
        num_hidden_layers=1,
        num_attention_heads=1,
        initializer_range=0.5,
        id2label=dict(enumerate(NAMES)),
        **sizes,
    )
    network = getattr(transformers, kind)(config).eval()
    network.save_pretrained("saved")
    if processor:
        settings = PROCESSORS[processor]
        if size:
            settings = settings | {"size": {"height": size[0], "width": size[1]}}
        getattr(transformers, f"{processor}ImageProcessor")(**settings).save_pretrained("saved")
    return network


def load(words, classes=0):
    return load_model(model_request(load_config("folder/source.yaml", words.split()), classes))


@pytest.mark.parametrize("family", PROCESSORS)
def test_a_photo_gets_the_logits_that_its_own_processor_gives(transformers, family):
    network = save(transformers, family)
    photo = Image.fromarray(noise(1, 12)[0]).resize((70, 50))
    photo.save("a.png")
    processor = transformers.AutoImageProcessor.from_pretrained("saved")
    expected = network(**processor(photo, return_tensors="pt")).logits
    model = load("MODEL.ARCH saved")
    framed = pickle.loads(pickle.dumps(model.framing))(read_image(Path("a.png")))
    assert_close(model(framed[None] / 255).logits, expected, atol=1e-3, rtol=0)
    assert model.class_names == NAMES


def test_it_predicts_trains_and_runs_by_name(transformers, capsys):
    save(transformers)
    write_classes(Path("own"), noise(12, 40), ["cat", "dog"] * 6)
    common = "MODEL.ARCH hf/saved TEST.NUM_WORKERS 0 SOURCE.NUM_WORKERS 0"
    assert main(f"predict own --out a.csv --cfg folder/cuplot.yaml {common}".split()) == 0
    with Path("a.csv").open() as file:
        names = [row["name"] for row in csv.DictReader(file)]
    assert len(names) == 12
    assert set(names) <= set(NAMES)
    assert main(f"check own --out checked {common}".split()) == 0
    assert "size" in json.loads(Path("checked/check.json").read_text())["frame"]["processor"]
    words = f"--cfg folder/tent.yaml {common} DATA_DIR own"
    assert main(f"run {words}".split()) == 2
    assert "have 3 classes, not 2" in capsys.readouterr().err
    words += " MODEL.CKPT_PATH two.safetensors"
    assert main(f"train {words} SOURCE.DIR own TRAIN.STEPS 1 TRAIN.PRETRAINED true".split()) == 0
    assert main(f"run {words}".split()) == 0
    assert load("MODEL.ARCH saved MODEL.CKPT_PATH two.safetensors").class_names == ["cat", "dog"]


def test_what_a_folder_lacks_is_named(transformers):
    network = save(transformers, processor=None)
    with pytest.raises(InputError, match=r"image processor .* set MODEL\.MEAN and MODEL\.STD"):
        load("MODEL.ARCH saved")
    for words in ("", "MODEL.CKPT_PATH saved/model.safetensors"):
        model = load(f"MODEL.ARCH saved MODEL.MEAN 0 MODEL.STD 1 {words}")
        images = torch.rand(1, 3, 32, 32)
        assert_close(model(images).logits, network(images).logits)
    torch.save({f"module.{k}": v for k, v in network.state_dict().items()}, "wrapped.pt")
    model = load("MODEL.ARCH saved MODEL.MEAN 0 MODEL.STD 1 MODEL.CKPT_PATH wrapped.pt")
    assert_close(model(images).logits, network(images).logits)
    save(transformers, kind="ViTModel")
    with pytest.raises(InputError, match=r"lacks classifier\.bias.* no trained classifier"):
        load("MODEL.ARCH saved")


def test_a_name_gets_its_prefix_and_its_package_named(monkeypatch):
    monkeypatch.setattr(huggingface, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="hf/owner/name"):
        load("MODEL.ARCH google/vit-base-patch16-224")
    with pytest.raises(InputError, match="pip install transformers"):
        load("MODEL.ARCH hf/google/vit-base-patch16-224")
