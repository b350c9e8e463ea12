import colorsys
import csv
import itertools
import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.datasets import load_sample_image

from cuplot_plugin.cli import main
from cuplot_plugin.data.corruptions.blur import glass_blur
from cuplot_plugin.data.corruptions.constants import CONSTANTS
from cuplot_plugin.data.corruptions.filters import zoom
from cuplot_plugin.data.corruptions.registry import CORRUPTIONS, SEVERITIES, corrupt
from cuplot_plugin.data.sets.cifar_arrays import CifarArrays
from cuplot_plugin.data.sets.cifar_releases import RELEASES
from tests.support import FIXTURES, SHARED, cifar100_test, needs_shared

PIXELS = np.random.default_rng(0).integers(256, size=(6, 32, 32, 3), dtype=np.uint8)
PIXELS[0], PIXELS[1] = 0, 128  # black and grey have no hue
# These draw one angle, warp or layer for a whole image, so 500 images leave sampling noise.
ONE_DRAW_AN_IMAGE = {"motion_blur", "snow", "frost", "fog", "elastic_transform"}


@needs_shared
@pytest.mark.parametrize("name", list(CORRUPTIONS)[:15])
def test_the_fingerprints_of_the_published_generator(name):
    clean = cifar100_test()[0][:500]
    with (SHARED / "facts" / "corruption-statistics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["corruption"] == name]
    assert len(rows) == 5
    relative, shift = (0.03, 1.5) if name in ONE_DRAW_AN_IMAGE else (0.004, 0.1)
    for row in rows:
        images = corrupt(clean, name, int(row["severity"]), seed=0).astype(float)
        change, roughness = images - clean, np.abs(np.diff(images, axis=2)).mean()
        assert np.sqrt(np.mean(change**2)) == pytest.approx(float(row["rmse"]), rel=relative)
        assert roughness == pytest.approx(float(row["roughness"]), rel=relative)
        assert change.mean() == pytest.approx(float(row["mean_shift"]), abs=shift)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_imagenet_cs_constants_are_as_strong_as_its_published_generator(name):
    """The fixture has the RMS change that the generator made to this crop, over many draws."""
    photo = load_sample_image("china.jpg")[None, 100:324, 150:374]
    with (FIXTURES / "imagenet-c-rmse.csv").open() as file:
        (row,) = [row for row in csv.DictReader(file) if row["corruption"] == name]
    draws = {"frost": 16, "fog": 16, "spatter": 4}.get(name, 4 if name in ONE_DRAW_AN_IMAGE else 1)
    clean = photo.repeat(draws, 0)
    for severity in (4, 5) if name == "spatter" else SEVERITIES:  # its water is an approximation
        change = corrupt(clean, name, severity, 0, "imagenet").astype(float) - clean
        expected = pytest.approx(float(row[f"rmse_{severity}"]), rel=0.15 if draws > 1 else 0.03)
        assert np.sqrt(np.mean(change**2)) == expected


@pytest.mark.parametrize("constants", CONSTANTS)
@pytest.mark.parametrize("size", [(8, 8), (9, 70), (45, 11)])
def test_any_size_is_kept(size, constants):
    images = np.random.default_rng(0).integers(256, size=(2, *size, 3), dtype=np.uint8)
    for name, severity in itertools.product(CORRUPTIONS, (1, 5)):
        with np.errstate(invalid="raise", divide="raise"):
            assert corrupt(images, name, severity, 0, constants).shape == images.shape


@pytest.mark.parametrize("reach", [1, 3])
def test_glass_is_one_copy_after_another(reach):
    pixels, rng = PIXELS[2:, :14, :20].copy(), np.random.default_rng(0)
    blurred = glass_blur(pixels / 255 + 1e-9, np.random.default_rng(0), 0, reach, 2)
    places = [range(length - reach, reach, -1) for length in pixels.shape[1:3]]
    for _, row, column in itertools.product(range(2), *places):
        down, right = reach - 1 - rng.integers(2 * reach, size=(2, len(pixels)))
        pixels[:, row, column] = pixels[range(len(pixels)), row + down, column + right]
    assert np.array_equal(blurred, pixels / 255)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_corruption_changes_images_in_the_same_way_for_one_seed(name):
    for severity in SEVERITIES:
        with np.errstate(invalid="raise", divide="raise"):
            images = corrupt(PIXELS, name, severity, seed=3)
        assert (images.shape, images.dtype) == (PIXELS.shape, np.uint8)
        assert (images != PIXELS).any()
        assert np.array_equal(images, corrupt(PIXELS, name, severity, seed=3))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("brightness", lambda h, s, v: (h, s, min(v + 0.3, 1))),
        ("saturate", lambda h, s, v: (h, min(2.5 * s + 0.2, 1), v)),
    ],
)
def test_colour_changes_are_those_in_hsv(name, change):
    x = PIXELS[:, :2] / 255
    changed = CORRUPTIONS[name](x, None, *CONSTANTS["cifar"][name][4])
    expected = [colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*p))) for p in x.reshape(-1, 3)]
    np.testing.assert_allclose(changed.reshape(-1, 3), expected, atol=1e-12)


def test_zoom_is_scipys_on_the_centre():
    x = PIXELS / 255
    expected = ndimage.zoom(x[:, 6:25, 6:25], (1, 1.75, 1.75, 1), order=1, mode="nearest")
    np.testing.assert_allclose(zoom(x, 1.75), expected[:, :32, :32], atol=1e-12)


def test_the_held_out_corruptions_have_their_stated_strength():
    grey = np.full((50, 32, 32, 3), 100, np.uint8)
    assert corrupt(grey, "speckle_noise", 5, 0).std() == pytest.approx(0.2 * 100, rel=0.02)
    dot = np.zeros((1, 32, 32, 3), np.uint8)
    dot[0, 16, 16] = 255
    assert corrupt(dot, "gaussian_blur", 5, 0)[0, 16, 16, 0] == int(255 / (2 * np.pi))
    mud, water = (corrupt(grey, "spatter", severity, 0) for severity in (5, 3))
    assert np.abs(mud.min((0, 1, 2)) - np.array([63, 42, 20])).max() <= 1
    assert water.max((0, 1, 2)).tolist() == [100 + 175 // 2, 100 + 238 // 2, 100 + 238 // 2]


def class_folders(root, names=("cat", "Dog", "ant")):
    for number, image in enumerate(PIXELS):
        folder = root / names[number % 3]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert("RGBA" if number > 1 else "L").save(folder / f"{number}.PNG")
    for junk in (".DS_Store", f"{names[0]}/._0.PNG", f"{names[0]}/Thumbs.db"):
        (root / junk).write_text("junk")
    (root / ".ipynb_checkpoints").mkdir()
    return str(root)


def test_the_command_writes_the_released_layout_and_marks_it(tmp_path):
    out = tmp_path / "CIFAR-100-C"
    assert main(["corrupt", class_folders(tmp_path / "clean"), "--out", str(out)]) == 0
    assert {path.stem for path in out.glob("[!.]*")} == {*CORRUPTIONS, "labels", "provenance"}
    assert np.load(out / "labels.npy").tolist() == [2, 0, 1] * 10  # Dog, ant, cat
    assert np.array_equal(np.load(out / "fog.npy")[12:18], corrupt(PIXELS, "fog", 3, seed=0))
    record = CifarArrays(out, ["fog", "frost"], 3).provenance(RELEASES["cifar100_c"])
    assert (record["official"], record["origin"]) == (False, "regenerated")
    assert record["approximated"] == ["frost"]
    with pytest.raises(ValueError, match="ranks of 3 class folders"):
        CifarArrays(out, ["fog"], 100)


def test_numbered_folders_and_arrays_give_their_own_labels(tmp_path):
    np.savez(tmp_path / "clean.npz", images=PIXELS, labels=[10, 2, 7] * 2)
    sources = [class_folders(tmp_path / "clean", ("10", "2", "7")), str(tmp_path / "clean.npz")]
    for source, name in zip(sources, ("fog", "snow,frost"), strict=True):  # the second adds to it
        assert main(["corrupt", source, "--out", str(tmp_path / "c"), "--corruptions", name]) == 0
    assert CifarArrays(tmp_path / "c", ["fog"], 100).labels.tolist() == [10, 2, 7] * 2
    assert len(json.loads((tmp_path / "c" / "provenance.json").read_text())["files"]) == 4


def test_mistakes_are_named_and_nothing_is_overwritten(tmp_path, capsys):
    clean, out = class_folders(tmp_path / "clean"), tmp_path / "out"

    def refusal(*words):
        assert main(["corrupt", *words, "--out", str(out)]) == 2
        return capsys.readouterr().err

    assert "Did you mean 'fog'" in refusal(clean, "--corruptions", "fgo")
    assert "an .npz file" in refusal(str(tmp_path / "absent"))
    assert "no images" in refusal(clean + "/cat")
    np.savez(tmp_path / "floats.npz", images=PIXELS / 255, labels=[0] * 6)
    assert "uint8" in refusal(str(tmp_path / "floats.npz"))
    out.mkdir()
    np.save(out / "fog.npy", [1])
    assert "Choose another --out" in refusal(clean)
    assert [path.name for path in out.iterdir()] == ["fog.npy"]
    assert "at least 8" in refusal(clean, "--side", "4")
    (tmp_path / "clean" / "cat" / "cut.png").write_bytes(b"\x89PNG")
    assert "cut.png" in refusal(clean)
