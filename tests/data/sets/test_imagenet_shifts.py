"""ImageNet-R, -A, -V2 and -Sketch as miniatures, and class masks."""

from pathlib import Path

import pytest

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.class_folders import imagenet_labels
from tests.data.sets.miniatures import opened, put, shades

WORDNET = sorted(imagenet_labels())
# It knows an image's class by its shade, but is surer still of class 999.
MODEL = """
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(1, 1000)
        shades = torch.arange(1000.0) / 3
        self.fc.weight.data, self.fc.bias.data = 2 * shades[:, None], -shades**2
        self.fc.bias.data[999] = 1e6
    def forward(self, images):
        return self.fc(255 * images[:, :1, 0, 0])
"""
USE = "MODEL.ARCH shade.py:Net MODEL.NUM_CLASSES 0"


def write_every_third(folder, count):
    for shade in range(count):
        put(folder / WORDNET[3 * shade] / "a.jpg", shade)
    (folder / "README.txt").write_text("as released")
    Path("shade.py").write_text(MODEL)


@pytest.mark.parametrize("name", ["imagenet_r", "imagenet_a"])
def test_the_mask_is_inside_the_model(run, name):
    write_every_third(Path("data", name.replace("_", "-")), 200)
    words = f"{USE} CORRUPTION.DATASET {name} CORRUPTION.TYPE {name} CORRUPTION.NUM_EX 24"
    assert run("source", words)[0]["mean_error"] == 0
    words += " TEST.RESTORE false LAYERS.FILTER_LR 0 LAYERS.EARLY_LR 0"  # A class is a shade here.
    assert run("cuplot", f"{words} CUPLOT.ADAPT_HEAD true OPTIM.LR 0")[0]["mean_error"] == 0


@pytest.mark.parametrize(
    ("name", "place", "folders"),
    [
        ("imagenet_v2", "imagenet-v2/imagenetv2-matched-frequency-format-val", range(1000)),
        ("imagenet_k", "ImageNet-Sketch/sketch", WORDNET),
    ],
)
def test_a_set_of_all_classes_has_imagenets_labels(tmp_path, name, place, folders):
    for label, folder in enumerate(folders):
        put(tmp_path / place / str(folder) / "0.jpeg", label % 256, side=1)
    data = opened(name, tmp_path)
    samples = data.samples(name, 0)
    assert (data.mask, sorted(samples.labels)) == (None, [*range(1000)])
    assert shades(samples) == (samples.labels % 256).tolist()


def test_a_missing_or_partial_set_is_named(tmp_path):
    with pytest.raises(InputError, match=r"imagenet-r/<class>/<image>\. Get it from https"):
        opened("imagenet_r", tmp_path)
    put(tmp_path / "imagenet-r" / WORDNET[0] / "a.jpg")
    with pytest.raises(InputError, match="has 1 of ImageNet's classes, and imagenet_r has 200"):
        opened("imagenet_r", tmp_path)


def test_a_users_part_of_imagenet_gets_a_note_or_the_mask(run):
    write_every_third(Path("mine"), 10)
    words = f"{USE} CORRUPTION.DATASET folder CORRUPTION.TYPE images DATA_DIR mine"
    record, _, log = run("source", words)
    assert record["mean_error"] == 100
    assert "set CORRUPTION.MASK true" in log
    assert run("source", f"{words} CORRUPTION.MASK true")[0]["mean_error"] == 0
