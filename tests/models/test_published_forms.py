"""Models as people publish them: their framing, their labels, and what is no classifier."""

import json
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.testing import assert_close
from torchvision.transforms.functional import pil_to_tensor

from cuplot_plugin import adapt
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.cli import main
from cuplot_plugin.models import timm_models
from cuplot_plugin.models.framing import Framing
from tests.models.test_huggingface import NAMES, load, save
from tests.support import noise, tiny_net, write_classes

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"
PHOTOS = [
    Image.fromarray(noise(1, 12)[0]).resize(size) for size in ((70, 50), (41, 133), (301, 37))
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture
def publish(monkeypatch):
    """Save a timm model in the folder `saved`, which also stands in for any name on the hub."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda _, **kw: create("local-dir:saved", **kw))

    def write(classes=3, labels=None, **settings):
        network = create("test_resnet", num_classes=classes).eval()
        config = {"architecture": "test_resnet", "num_classes": classes}
        config["pretrained_cfg"] = network.pretrained_cfg | {"input_size": (3, 32, 32)} | settings
        if labels:
            config["label_names"] = labels
        Path("saved").mkdir()
        Path("saved/config.json").write_text(json.dumps(config))
        save_file(network.state_dict(), "saved/model.safetensors")
        return create("local-dir:saved", pretrained=True).eval()

    return write


def edit_config(**changes):
    path = Path("saved/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("arch", ["hf-hub:owner/name", "saved"])
@pytest.mark.parametrize("size", [(32, 32), (32, 96), (64, 32)])
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_a_photo_is_framed_as_timms_own_transform_does(publish, arch, size, mode):
    if arch == "saved":
        pytest.importorskip("transformers")
    network = publish(input_size=(3, *size), crop_mode=mode, crop_pct=0.9)
    config = timm.data.resolve_model_data_config(network)
    transform = timm.data.create_transform(**config, normalize=False)
    model = load(f"MODEL.ARCH {arch}")
    stored = Framing.from_note(json.loads(json.dumps(model.framing.note())))
    for photo in PHOTOS:
        for frame in (model.framing, stored):
            assert_close(frame(pil_to_tensor(photo)), transform(photo), atol=2, rtol=0)
    output = model(transform(photo)[None] / 255)
    expected = network(timm.data.create_transform(**config)(photo)[None])
    assert_close(getattr(output, "logits", output), expected, atol=1e-4, rtol=0)


def test_a_square_frames_note_has_only_its_earlier_fields():
    fields = {"side", "resize", "squash", "interpolation", "margin_rounds_down"}
    assert Framing(32, 36).note().keys() == fields


def test_an_oblong_transformer_gets_its_own_logits_and_checks_trains_and_runs(transformers):
    network = save(transformers, size=(32, 96))
    processor = transformers.AutoImageProcessor.from_pretrained("saved")
    model = load("MODEL.ARCH saved")
    for photo in PHOTOS:
        expected = network(**processor(photo, return_tensors="pt")).logits
        framed = model.framing(pil_to_tensor(photo))[None] / 255
        assert_close(model(framed).logits, expected, atol=1e-3, rtol=0)
    write_classes(Path("own"), noise(12, 40), NAMES[:2] * 6)
    common = "MODEL.ARCH saved TEST.NUM_WORKERS 0 SOURCE.NUM_WORKERS 0"
    assert main(f"check own --out checked {common}".split()) == 0
    assert json.loads(Path("checked/check.json").read_text())["frame"]["crop"] == [32, 96]
    words = f"--cfg folder/tent.yaml {common} DATA_DIR own MODEL.CKPT_PATH two.safetensors"
    assert main(f"train {words} SOURCE.DIR own TRAIN.STEPS 1 TRAIN.PRETRAINED true".split()) == 0
    assert main(f"run {words}".split()) == 0


def test_a_processor_that_does_not_resize_leaves_the_size_to_the_config(transformers):
    save(transformers)
    transformers.ViTImageProcessor(do_resize=False).save_pretrained("saved")
    assert load("MODEL.ARCH saved").side == 32


@pytest.mark.parametrize("problem", ["multi_label_classification", "regression"])
def test_outputs_that_are_not_for_a_softmax_are_refused(transformers, problem):
    network = save(transformers)
    edit_config(problem_type=problem)
    for words in ("", "MODEL.CKPT_PATH saved/model.safetensors"):
        with pytest.raises(InputError, match=f"{problem}.*softmax"):
            load(f"MODEL.ARCH saved {words}")
    network.config.problem_type = problem
    with pytest.raises(InputError, match=f"{problem}.*softmax"):
        adapt(torch.nn.Sequential(network), "tent")(torch.rand(4, 3, 32, 32))


def test_a_multi_label_model_can_be_given_a_new_head(transformers):
    save(transformers)
    edit_config(problem_type="multi_label_classification")
    write_classes(Path("own"), noise(12, 32), NAMES * 4)
    words = "--cfg folder/tent.yaml MODEL.ARCH saved TEST.NUM_WORKERS 0 SOURCE.NUM_WORKERS 0"
    words += " DATA_DIR own MODEL.CKPT_PATH new.safetensors"
    assert main(f"train {words} SOURCE.DIR own TRAIN.STEPS 1 TRAIN.PRETRAINED true".split()) == 0
    assert main(f"run {words}".split()) == 0


@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch16_224.dino",
        "vit_base_patch32_clip_224.openai",
        "convnext_base.clip_laion2b",
        "vit_pe_core_base_patch16_224.fb",
    ],
)
def test_a_timm_backbone_is_refused_before_it_is_downloaded(monkeypatch, name):
    monkeypatch.setattr(timm_models, "create_model", None)
    with pytest.raises(InputError, match=r"features.*cuplot train"):
        load(f"MODEL.ARCH timm/{name}")


@pytest.mark.parametrize("arch", ["hf-hub:owner/name", "saved"])
def test_a_backbone_on_the_hub_or_in_a_folder_is_refused(publish, transformers, arch):
    publish(classes=0)
    with pytest.raises(InputError, match=r"features.*cuplot train"):
        load(f"MODEL.ARCH {arch}")


def test_a_backbones_checkpoint_is_named(publish):
    publish(classes=0)
    with pytest.raises(InputError, match="no classifier layer"):
        load("MODEL.ARCH hf-hub:owner/name MODEL.CKPT_PATH saved/model.safetensors")


@pytest.mark.parametrize("arch", ["hf-hub:owner/name", "saved"])
@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["a", "b", "c"], ["a", "b", "c"]),
        ({"2": "c", "0": "a", "1": "b"}, ["a", "b", "c"]),
        ({"0": "a", "2": "c"}, ["a", "1", "c"]),
        ({"b": 1, "a": 0, "c": 2}, ["a", "b", "c"]),
    ],
)
def test_timms_labels_may_be_a_mapping(publish, transformers, arch, labels, names):
    publish(labels=labels)
    assert load(f"MODEL.ARCH {arch}").class_names == names


def test_labels_may_count_from_one_and_other_numbers_are_not_guessed_at(transformers, caplog):
    save(transformers)
    edit_config(id2label={"3": "c", "1": "a", "2": "b"})
    assert load("MODEL.ARCH saved").class_names == ["a", "b", "c"]
    edit_config(id2label={"10": "a", "20": "b", "30": "c"})
    assert load("MODEL.ARCH saved").class_names == []
    assert "--names" in caplog.text


@pytest.mark.parametrize("name", ["weights.pt", "weights.safetensors"])
def test_a_git_lfs_pointer_is_named(name):
    Path(name).write_text(POINTER)
    with pytest.raises(InputError, match="git lfs pull"):
        load(f"MODEL.ARCH digits_cnn MODEL.CKPT_PATH {name}")


def test_a_pointer_in_a_folder_matters_only_if_it_is_needed(transformers):
    save(transformers)
    Path("saved/pytorch_model.bin").write_text(POINTER)
    assert load("MODEL.ARCH saved").class_names == NAMES
    Path("saved/model.safetensors").write_text(POINTER)
    with pytest.raises(InputError, match=r"model\.safetensors is a Git LFS.*git lfs pull"):
        load("MODEL.ARCH saved")


@pytest.mark.parametrize(
    "words",
    [
        "lora",
        "hf/lora",
        "digits_cnn MODEL.CKPT_PATH lora",
        "digits_cnn MODEL.CKPT_PATH lora/adapter_model.safetensors",
    ],
)
def test_a_lora_adapter_is_named(words):
    Path("lora").mkdir()
    Path("lora/adapter_config.json").write_text('{"peft_type": "LORA"}')
    tensors = {"base_model.model.fc.lora_A.weight": torch.ones(2, 2)}
    save_file(tensors, "lora/adapter_model.safetensors")
    with pytest.raises(InputError, match=r"adapter.*merge_and_unload"):
        load(f"MODEL.ARCH {words}")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_compiled_program_is_no_checkpoint():
    images = torch.rand(2, 3, 8, 8)
    torch.export.save(torch.export.export(tiny_net(), (images,)), "exported.pt2")
    torch.jit.trace(tiny_net(), images).save("traced.pt")
    for name, kind in (("exported.pt2", "torch.export"), ("traced.pt", "TorchScript")):
        with pytest.raises(InputError, match=f"is a program of {kind}"):
            load(f"MODEL.ARCH digits_cnn MODEL.CKPT_PATH {name}")
    Path("net.py").write_text(
        "import torch\ndef make(): return torch.export.load('exported.pt2').module()"
    )
    with pytest.raises(InputError, match=r"torch\.export.*cannot be adapted"):
        load("MODEL.ARCH net.py:make")
