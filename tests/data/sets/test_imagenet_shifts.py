"""ImageNet-R, -A, -V2 and -Sketch as miniatures, and class masks."""

import pkgutil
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
        shades = torch.full([1000], -1.0)
        shades[{indices}] = torch.arange({count}.0)
        self.fc.weight.data, self.fc.bias.data = 2 * shades[:, None], -shades**2
        self.fc.bias.data[999] = 1e6
    def forward(self, images):
        return self.fc(255 * images[:, :1, 0, 0])
"""
USE = "MODEL.ARCH shade.py:Net MODEL.NUM_CLASSES 0"


def classes_of(name):
    return pkgutil.get_data("timm.data", f"_info/{name}_synsets.txt").decode().split()


def write_set(folder, classes):
    for shade, name in enumerate(classes):
        put(folder / name / "a.jpg", shade)
    (folder / "README.txt").write_text("as released")


def write_model(classes):
    indices = [WORDNET.index(name) for name in classes]
    Path("shade.py").write_text(MODEL.format(indices=indices, count=len(indices)))


@pytest.mark.parametrize("name", ["imagenet_r", "imagenet_a"])
def test_the_mask_is_inside_the_model(run, name):
    write_set(Path("data", name.replace("_", "-")), classes_of(name))
    write_model(classes_of(name))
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
    write_set(Path("mine"), WORDNET[:30:3])
    write_model(WORDNET[:30:3])
    words = f"{USE} CORRUPTION.DATASET folder CORRUPTION.TYPE images DATA_DIR mine"
    record, _, log = run("source", words)
    assert record["mean_error"] == 100
    assert "set CORRUPTION.MASK true" in log
    assert run("source", f"{words} CORRUPTION.MASK true")[0]["mean_error"] == 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("imagenet_r", "imagenet_a", "classes of imagenet_a, not those of imagenet_r"),
        ("imagenet_a", "imagenet_r", "classes of imagenet_r, not those of imagenet_a"),
        ("imagenet_r", None, "other classes than imagenet_r"),
    ],
)
def test_another_set_of_200_classes_is_refused(tmp_path, name, content, message):
    for folder in classes_of(content) if content else WORDNET[:200]:
        (tmp_path / folder).mkdir()
    with pytest.raises(InputError, match=message):
        opened(name, tmp_path)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("imagenet_k", "imagenetv2-matched-frequency-format-val"),
        ("imagenet_v2", "imagenetv2-top-images-format-val"),
        ("imagenet_v2", "sketch"),
    ],
)
def test_another_set_of_all_classes_is_refused_by_its_folders_name(tmp_path, name, place):
    for label in range(1000):
        (tmp_path / place / str(label)).mkdir(parents=True)
    with pytest.raises(InputError, match=f"{place} is named as another set than {name}"):
        opened(name, tmp_path / place)


def test_empty_class_folders_are_refused_and_missing_images_are_mentioned(tmp_path, caplog):
    classes = classes_of("imagenet_r")
    write_set(tmp_path, classes)
    assert len(opened("imagenet_r", tmp_path).samples("imagenet_r", 0)) == 200
    assert "has 200 images, and the published imagenet_r has 30,000" in caplog.text
    for name in classes[20:]:
        (tmp_path / name / "a.jpg").unlink()
    with pytest.raises(InputError, match=f"180 of the 200 class folders .* {classes[20]}"):
        opened("imagenet_r", tmp_path).samples("imagenet_r", 0)
