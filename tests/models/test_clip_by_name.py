"""CLIP from a config. The model is tiny and random, and is given to open_clip under a name."""

import json
import logging
import sys
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file
from torch.testing import assert_close

from cuplot_plugin.cli import main
from cuplot_plugin.config.load import load_config
from cuplot_plugin.experiment import inputs
from cuplot_plugin.models.checkpoint import weights_sha256
from cuplot_plugin.models.clip_text import TextEncoder
from cuplot_plugin.models.load import load_model
from tests.support import TINY_CLIP, clip_tokenizer, noise, tiny_open_clip, write_classes

CLIP = "MODEL.USE_CLIP true MODEL.ARCH tiny MODEL.CKPT_PATH clip.safetensors"
PETS = ["CLIP.CLASS_NAMES", "cat,guinea_pig"]


@pytest.fixture(autouse=True)
def _tiny(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "tiny", TINY_CLIP)
    monkeypatch.setattr(open_clip, "get_tokenizer", lambda _: clip_tokenizer())  # It is slow.
    save_file(tiny_open_clip().state_dict(), "clip.safetensors")
    Path("pets.json").write_text(json.dumps({"cat": ["it purrs"], "guinea pig": ["a", "b"]}))


def load(*words, config="folder/source.yaml", classes=0):
    cfg = load_config(config, [*CLIP.split(), *words])
    data = inputs.data_set(cfg) if "DATA_DIR" in words else None
    return load_model(inputs.model_request(cfg, classes, data))


def ensemble(name):
    return [template(name) for template in open_clip.OPENAI_IMAGENET_TEMPLATES]


@pytest.mark.parametrize(
    ("words", "texts"),
    [
        ([], [["a photo of a cat."], ["a photo of a guinea pig."]]),
        (
            ["CLIP.PROMPT_TEMPLATE", "{},my {}"],
            [["cat", "my cat"], ["guinea pig", "my guinea pig"]],
        ),
        (["CLIP.PROMPT_MODE", "ensemble"], [ensemble("cat"), ensemble("guinea pig")]),
        (["CLIP.PROMPT_MODE=cupl", "CLIP.PROMPT_PATH=pets.json"], [["it purrs"], ["a", "b"]]),
        (
            ["CLIP.PROMPT_MODE=all_prompts", "CLIP.PROMPT_PATH=pets.json"],
            [[*ensemble("cat"), "it purrs"], [*ensemble("guinea pig"), "a", "b"]],
        ),
    ],
    ids=["default", "templates", "ensemble", "cupl", "all"],
)
@torch.no_grad()
def test_the_logits_are_open_clips_own_under_its_preprocessing(words, texts):
    clip, model, photo = tiny_open_clip(), load(*PETS, *words), noise(1, 24)[0][:, :16]
    image = open_clip.image_transform(8, is_train=False)(Image.fromarray(photo))
    means = [clip.encode_text(clip_tokenizer()(one), normalize=True).mean(0) for one in texts]
    cosines = clip.encode_image(image[None], normalize=True) @ F.normalize(torch.stack(means)).T
    framed = model.framing(torch.from_numpy(photo).permute(2, 0, 1)) / 255
    assert_close(model(framed[None]), clip.logit_scale.exp() * cosines, atol=1e-3, rtol=0)


def test_names_come_from_a_file_or_else_from_the_data_set():
    Path("names.txt").write_text("cat\n\ndog\n")
    assert load("CLIP.CLASS_FILE", "names.txt").class_names == ["cat", "dog"]
    assert load(config="cifar100_c/source.yaml").class_names[::99] == ["apple", "worm"]
    write_classes(Path("pets"), noise(2), ["guinea_pig", "cat"])
    assert load("DATA_DIR", "pets").network.text.class_names == ["cat", "guinea pig"]


def test_imagenets_prompts_are_encoded_once(monkeypatch):
    write_classes(Path("imagenet"), noise(2), ["n01440764", "n01443537"])
    first = load("DATA_DIR", "imagenet")
    assert (first.class_names[:2], len(first.class_names)) == (["tench", "goldfish"], 1000)
    monkeypatch.delattr(TextEncoder, "class_vectors")
    second = load(config="imagenet_c/source.yaml")
    assert torch.equal(second.network.class_vectors, first.network.class_vectors)


def test_the_models_hash_follows_the_names_and_the_contents_of_the_prompt_file():
    def digest(*words):
        return weights_sha256(load("CLIP.PROMPT_PATH", "pets.json", *words).network)

    cupl = [*PETS, "CLIP.PROMPT_MODE", "cupl"]
    hashes = [digest(*PETS), digest("CLIP.CLASS_NAMES", "cat,dog"), digest(*cupl)]
    assert digest(*cupl) == hashes[-1]
    Path("pets.json").write_text(json.dumps({"cat": ["it naps"], "guinea pig": ["a", "b"]}))
    assert len({*hashes, digest(*cupl)}) == 4


@pytest.mark.parametrize("method", ["tent", "tpt"])
def test_a_run_adapts_it(run, method):
    views = "TEST.N_AUGMENTATIONS 2" if method == "tpt" else ""
    record, _, _ = run(method, f"{CLIP} CORRUPTION.NUM_EX 4 {views}")
    assert record["model"]["input_size"] == 8
    assert np.allclose(record["model"]["mean"], open_clip.OPENAI_DATASET_MEAN)


def test_predict_names_its_classes():
    write_classes(Path("photos"), noise(4), [0] * 4)
    words = f"predict photos --out out.csv {CLIP} MODEL.ADAPTATION source TEST.NUM_WORKERS 0"
    assert main([*words.split(), *PETS]) == 0
    names = {line.split(",")[3] for line in Path("out.csv").read_text().splitlines()[1:]}
    assert names in ({"cat"}, {"guinea_pig"}, {"cat", "guinea_pig"})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "needs the names.*CLIP.CLASS_NAMES"),
        (["CLIP.CLASS_NAMES", "a,b,c"], "3 class names, and 2 classes"),
        (["CLIP.CLASS_FILE", "absent.txt"], "absent.txt cannot be read"),
        ([*PETS, "CLIP.CLASS_FILE", "names.txt"], "both set"),
        ([*PETS, "CLIP.PROMPT_TEMPLATE", "a {}, a pet"], "'a pet' has no.*comma"),
        ([*PETS, "CLIP.PROMPT_MODE", "cupl"], "Set CLIP.PROMPT_PATH"),
        (
            ["CLIP.CLASS_NAMES=cat,eel", "CLIP.PROMPT_MODE=cupl", "CLIP.PROMPT_PATH=pets.json"],
            "eel",
        ),
        ([*PETS, "CLIP.FREEZE_TEXT_ENCODER", "false"], "cannot learn"),
        ([*PETS, "MODEL.ARCH", "ViT-B16"], "ViT-B-16"),
        ([*PETS, "MODEL.ARCH", "RN50", "MODEL.CKPT_PATH", ""], "one of openai"),
        (["MODEL.ARCH", "RN50", "MODEL.USE_CLIP", "false"], "Set MODEL.USE_CLIP true"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(words, message):
    with pytest.raises(ValueError, match=message):
        load(*words, classes=2)


def test_predict_and_check_take_the_names_from_a_file():
    write_classes(Path("photos"), noise(16), [0] * 16)
    Path("names.txt").write_text("cat\nguinea pig\n")
    words = f"{CLIP} TEST.NUM_WORKERS 0".split()
    assert main(["predict", "photos", "--out=out.csv", "--names=names.txt", *words]) == 0
    Path("own.yaml").write_text("MODEL.ADAPTATION: tent\nCLIP.CLASS_FILE: names.txt\n")
    assert main(["check", "photos", "--out=checked", "--cfg=own.yaml", *words]) == 0


def test_the_root_logger_gets_no_handler(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    load(*PETS)
    assert logging.root.handlers == []


def test_without_open_clip_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "open_clip", None)
    with pytest.raises(ValueError, match=r"pip install.*extra `clip`"):
        load(*PETS)
