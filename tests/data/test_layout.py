"""Which of a user's folders and files are domains, classes and images."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

from cuplot_plugin.cli import main
from cuplot_plugin.config.load import load_config
from cuplot_plugin.data.clean_images import read_clean_images
from cuplot_plugin.experiment import inputs
from cuplot_plugin.storage.tensor_files import read_note
from tests.support import noise, tiny_net, write_classes

OURS = "DATA_DIR own TEST.NUM_WORKERS 0 SOURCE.NUM_WORKERS 0"
SHADES = """
import torch
class Shades(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("shades", 20 * torch.tensor(sorted(range(12), key=str)))
    def forward(self, images):
        return -(255 * images.mean((1, 2, 3))[:, None] - self.shades).abs()
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(*names):
    for name in names:
        Path("own", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(Path("own", name), "JPEG")


def opened(words=""):
    return inputs.data_set(load_config("folder/source.yaml", f"{OURS} {words}".split()))


def call(command, words):
    return main([command, "--cfg", "folder/source.yaml", *OURS.split(), *words.split()])


def test_a_file_is_read_or_listed(caplog):
    put("cat/a.jpg", "cat/no suffix", "cat/a.jpg.bak", "dog/b.jpg", "dog/scan.dcm")
    for name in ("dog/LICENCE", "dog/Thumbs.db", "dog/.hidden"):
        Path("own", name).write_text("no image")
    assert opened().samples("images", 0).labels.tolist() == [0, 0, 1]
    (message,) = caplog.messages
    assert "3 files in own" in message
    assert "cat/a.jpg.bak, dog/LICENCE, dog/scan.dcm." in message


DOMAINS = [f"{domain}/{name}/a.jpg" for domain in ("day", "night") for name in "wxyz"]


@pytest.mark.parametrize("words", ["CORRUPTION.TYPE day,night", "MODEL.NUM_CLASSES 4"])
def test_a_stray_folder_beside_the_domains_is_left_out_aloud(words, caplog):
    put(*DOMAINS, "previews/a.jpg")
    Path("own/a log").mkdir()
    data = opened(words if "TYPE" in words else f"{words} CORRUPTION.TYPE day,night")
    assert (data.domains, data.class_names) == (["day", "night"], [*"wxyz"])
    assert "left out a log, previews" in caplog.text
    Path("own/a log").rmdir()
    assert opened(words).domains == ["day", "night"]


@pytest.mark.parametrize(("layer", "blames_folders"), [("classifier", True), ("hidden", False)])
def test_the_folders_are_listed_only_if_a_checkpoint_has_other_classes(
    layer, blames_folders, capsys
):
    put(*(f"{name}/a.jpg" for name in "vwxyz"))
    Path("net.py").write_text("from tests.support import tiny_net")
    state = tiny_net(4 if layer == "classifier" else 5).state_dict()
    if layer == "hidden":  # The message then has the word "classes" and the number 5 all the same.
        state["0.weight"] = torch.zeros(5, 1, 1, 1)
    torch.save(state, "net.pt")
    assert call("run", "MODEL.ARCH net.py:tiny_net MODEL.CKPT_PATH net.pt") == 2
    error = capsys.readouterr().err
    assert "do not fit the model" in error
    assert ("make 5 classes: v, w, x, y, z" in error) == blames_folders


@pytest.mark.parametrize("names", [DOMAINS, [f"{name}/a.jpg" for name in "wxyz"]])
def test_a_stray_folder_that_changes_the_classes_is_named(names, capsys):
    put(*names, "previews/a.jpg")
    Path("net.py").write_text("from tests.support import tiny_net\nfour = lambda: tiny_net(4)")
    assert call("run", "MODEL.ARCH net.py:four") == 2
    out, error = capsys.readouterr()
    assert error.startswith("error: The class folders in own make")
    assert "previews" in error
    assert ("like previews. If day,night hold the classes" in out) == (names is DOMAINS)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["ant/a.jpg", "bee/may/a.jpg", "bee/june/a.jpg"], ""),
        (["ant/images/a.jpg", "bee/images/a.jpg", "bee/images/b.jpg"], ""),
        (["ant/may/a.jpg", "bee/june/a.jpg", "bee/june/b.jpg"], "CORRUPTION.TYPE images"),
        (["ant/a.jpg", "bee/a.jpg", "bee/more/a.jpg"], ""),
    ],
)
def test_corrupt_and_run_read_the_same_images_in_folders_inside_classes(names, words):
    put(*names)
    clean, data = read_clean_images(Path("own"), Path("out")), opened(words)
    assert (sorted(clean.names), clean.ranked_classes) == (sorted(names), data.class_names)
    assert sorted(clean.samples.labels) == data.samples("images", 0).labels.tolist() == [0, 1, 1]


def test_corrupt_takes_no_domains_for_classes(capsys):
    put(*DOMAINS)
    assert main(["corrupt", "own", "--out", "out"]) == 2
    assert "Give one domain, such as own/day" in capsys.readouterr().err


class TestNumberedClasses:
    @pytest.fixture(autouse=True)
    def _shades(self, _in_a_folder):
        shades = np.arange(12, dtype=np.uint8)[:, None, None, None] * 20
        write_classes(Path("own"), np.broadcast_to(shades, (12, 32, 32, 3)), range(12))
        Path("net.py").write_text(SHADES)

    def test_a_model_of_image_folder_gets_a_warning_and_a_key(self, capsys):
        labels = opened("CORRUPTION.CLASS_ORDER text").folder_labels
        assert labels == ImageFolder("own").class_to_idx
        for order, error in (("", 83), ("number", 83), ("text", 0)):
            assert call("run", f"MODEL.ARCH net.py:Shades CORRUPTION.CLASS_ORDER={order}") == 0
            log = capsys.readouterr().out
            assert f"mean error: {error}." in log
            assert ("set CORRUPTION.CLASS_ORDER text" in log) == (not order)

    @pytest.mark.parametrize("more", [[], ["--severities", "1"]], ids=["arrays", "folders"])
    def test_corrupt_takes_the_order_too(self, more, capsys):
        words = ["--corruptions", "pixelate", "--class-order", "text", *more]
        assert main(["corrupt", "own", "--out", "out", *words]) == 0
        printed = shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]
        model = ["MODEL.ARCH", "net.py:Shades", "MODEL.ADAPTATION", "source"]
        assert main([*printed, *model, "TEST.NUM_WORKERS", "0"]) == 0
        assert "mean error: 0.00%" in capsys.readouterr().out

    def test_numbers_from_one_are_named_as_the_cause(self, capsys):
        Path("own/0").rename("own/12")
        for words in ("", "MODEL.NUM_CLASSES 12"):
            assert call("run", f"MODEL.ARCH net.py:Shades {words}") == 2
            assert "set CORRUPTION.CLASS_ORDER text" in capsys.readouterr().err

    def test_a_checkpoint_of_ours_knows_its_order(self, capsys):
        model = "MODEL.ARCH digits_cnn MODEL.CKPT_PATH net.safetensors"
        training = "SOURCE.DIR own TRAIN.STEPS 1 TRAIN.PRETRAINED false TRAIN.BATCH_SIZE 4"
        assert call("train", f"{model} {training} CORRUPTION.CLASS_ORDER text") == 0
        assert call("run", model) == 2
        assert "index for it is 2. Set CORRUPTION.CLASS_ORDER text" in capsys.readouterr().err


def test_product_numbers_are_names(capsys):
    products = ["40063813", "5000112", "97801311"]
    write_classes(Path("own"), noise(15, 8), products * 5)
    assert read_clean_images(Path("own"), Path("out")).ranked_classes == products
    model = "MODEL.ARCH digits_cnn MODEL.CKPT_PATH net.safetensors"
    assert opened().classes == 3
    assert call("train", f"{model} SOURCE.DIR own TRAIN.STEPS 1 TRAIN.PRETRAINED false") == 0
    assert read_note(Path("net.safetensors"))["class_names"] == products
    assert call("run", model) == 0
    assert "CLASS_ORDER" not in capsys.readouterr().out
