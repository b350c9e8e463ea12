"""`cuplot corrupt` on images that are not CIFAR's, and runs on what it writes."""

import io
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cuplot_plugin.cli import main
from cuplot_plugin.config.load import load_config
from cuplot_plugin.data import regenerate
from cuplot_plugin.data.provenance import read_note, write_note
from cuplot_plugin.experiment import inputs
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.models.preprocess import InputFormat, Preprocessed
from tests.support import noise, tiny_net

SIZES = {"ant/a.jpg": (120, 100), "ant/a.png": (600, 900), "bee/é b.JPG": (1, 1)}
SIZES["bee/summer/c.png"] = (100, 100)
FEW = ["--corruptions", "gaussian_noise,frost", "--severities", "5"]
LOSSLESS = [*FEW, "--format", "png"]
FOLDER_C = "CORRUPTION.DATASET folder_c DATA_DIR out CORRUPTION.SEVERITY 5"


@pytest.fixture(autouse=True)
def _photos(command):
    for name, size in SIZES.items():
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (128,) * 3).save(Path("photos", name))
    for empty in "01234567":
        Path("photos", f"ape{empty}").mkdir()


def corrupt(*words, out="out"):
    return main(["corrupt", "photos", "--out", out, *words])


def written(name, out="out"):
    return np.asarray(Image.open(f"{out}/gaussian_noise/5/{name}.png"))


def test_each_image_is_kept_at_a_size_that_suits_the_constants():
    assert corrupt(*LOSSLESS) == 0
    shapes = [written(name).shape[:2] for name in SIZES]
    assert shapes == [(100, 120), (336, 224), (8, 8), (100, 100)]
    assert np.median(np.abs(written("ant/a.png") - 128.0)) == pytest.approx(
        0.6745 * 0.38 * 255, 0.02
    )
    assert (written("ant/a.jpg")[0, :50] != written("bee/summer/c.png")[0, :50]).any()
    for out, words in (("a", ["--side", "64"]), ("b", ["--side", "0", "--constants", "cifar"])):
        assert corrupt(*FEW, *words, out=out) == 0
        assert written("ant/a.png", out).std() == pytest.approx(0.1 * 255, 0.02)
    assert written("ant/a.png", "b").shape == (900, 600, 3)


def test_the_command_that_it_prints_runs_and_is_marked_as_regenerated(run, capsys):
    assert corrupt(*FEW, out="my out") == 0
    printed = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert main([*printed[1:], "MODEL.ARCH", "net.py:ten", "TEST.NUM_WORKERS", "0"]) == 0
    assert "[gaussian_noise5][#samples=4]" in capsys.readouterr().out
    Path("my out").rename("out")
    words = f"{FOLDER_C} CORRUPTION.TYPE frost"
    data = run("source", words)[0]["data"]
    assert (data["origin"], data["approximated"]) == ("regenerated", ["frost"])
    Image.fromarray(noise(1)[0]).save("out/frost/5/ant/a.jpg.jpg")
    assert run("source", words)[0]["data"]["origin"] == "unverified"


def test_the_printed_command_runs_on_arrays_too_and_a_folder_keeps_its_layout(capsys):
    for more in ([], ["--severities", "5"]):
        assert main(["corrupt", "source", "--out", "out", "--corruptions", "fog", *more]) == 0
    printed = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert main([*printed[1:], "MODEL.ARCH", "net.py:ten", "TEST.NUM_WORKERS", "0"]) == 0
    assert "[fog5][#samples=30]" in capsys.readouterr().out


def test_labels_keep_their_ranks_and_a_model_gets_the_corrupted_pixels(caplog):
    assert corrupt(*LOSSLESS) == 0
    cfg = load_config("folder/source.yaml", FOLDER_C.split())
    data = inputs.data_set(cfg)
    samples = data.samples("gaussian_noise", 5)
    assert samples.labels.tolist() == [0, 0, 9, 9]
    model = Preprocessed(tiny_net(), InputFormat(224, framing=Framing(224, 256, squash=False)))
    framed = inputs.stream_frame(cfg, data, model, 224)(samples.read(1))
    assert np.array_equal(framed.permute(1, 2, 0), written("ant/a.png")[56:280])
    assert "corrupted at 100 px, and resizing them to 224" in caplog.text
    model = Preprocessed(tiny_net(), InputFormat())  # which names no size
    framed = inputs.stream_frame(cfg, data, model, inputs.image_side(data, model))(samples.read(0))
    assert np.array_equal(framed.permute(1, 2, 0), written("ant/a.jpg")[:, 10:110])


def test_imagenet_cs_corruptions_are_saved_as_its_generator_saves_them():
    assert corrupt(*FEW, out="jpeg") == corrupt(*LOSSLESS) == 0
    expected = io.BytesIO()
    Image.fromarray(written("ant/a.png")).save(expected, "JPEG", quality=85, optimize=True)
    assert Path("jpeg/gaussian_noise/5/ant/a.png.jpg").read_bytes() == expected.getvalue()


def test_a_released_versions_png_folder_opens_and_never_gets_jpeg_files(run, capsys, caplog):
    assert corrupt(*LOSSLESS) == 0
    note = read_note(Path("out"))
    del note["image_format"]
    write_note(Path("out"), note)
    assert run("source", f"{FOLDER_C} CORRUPTION.TYPE frost")[0]["data"]["origin"] == "regenerated"
    assert corrupt("--corruptions", "fog", "--format", "jpeg") == 2
    assert "differ in their image format" in capsys.readouterr().err
    assert corrupt("--corruptions", "fog", "--severities", "5") == 0
    assert "holds PNG files" in caplog.text
    assert {path.suffix for path in Path("out").glob("*/5/ant/*")} == {".png"}
    assert set(read_note(Path("out"))["files"]) == {"gaussian_noise5", "frost5", "fog5"}


def test_clean_images_beside_the_corruptions_are_a_domain(run, command, capsys):
    assert corrupt(*FEW) == 0
    words = f"{FOLDER_C} CORRUPTION.TYPE clean,frost"
    assert main(["run", *command("source", words)]) == 2
    assert "There is no out/clean" in capsys.readouterr().err
    Path("photos").rename("out/clean")
    record = run("source", words)[0]
    clean, frost = record["domains"]
    assert (clean["name"], clean["severity"], frost["severity"]) == ("clean", 0, 5)
    assert clean["class_samples"] == frost["class_samples"] == [2, *[0] * 8, 2]
    assert (record["class_names"][9], record["data"]["origin"]) == ("bee", "regenerated")


def test_an_interrupted_folder_is_refused_until_it_is_finished(command, monkeypatch, capsys):
    whole = regenerate.corrupt

    def interrupted(*arguments, part):
        if part == 2:
            raise KeyboardInterrupt
        return whole(*arguments, part=part)

    with monkeypatch.context() as patch:
        patch.setattr(regenerate, "corrupt", interrupted)
        assert corrupt(*FEW) == 130
    assert main(["run", *command("source", f"{FOLDER_C} CORRUPTION.TYPE frost")]) == 2
    assert "or some of its images" in capsys.readouterr().err
    assert corrupt(*FEW) == corrupt(*FEW, out="whole") == 0
    assert read_note(Path("out")) == read_note(Path("whole"))


def test_mistakes_are_named(command, capsys):
    assert corrupt(*FEW, out="photos/out") == corrupt(*FEW, out="photos/out") == 0
    assert corrupt(*FEW, out="photos/more/c") == 0
    assert capsys.readouterr().out.count("Images: 4; classes: 10.") == 3
    assert corrupt(*FEW, out="photos") == 2
    assert "has the clean images" in capsys.readouterr().err
    Path("photos/out").rename("out")
    for words, message in (
        ("CORRUPTION.TYPE fog", "lacks fog at severity 5"),
        ("CORRUPTION.TYPE frost CORRUPTION.SEVERITY 3", "lacks frost at severity 3"),
        ("CORRUPTION.DATASET folder", "Set CORRUPTION.DATASET folder_c"),
        ("DATA_DIR photos", "--out of `cuplot corrupt`"),
    ):
        assert main(["run", *command("source", f"{FOLDER_C} {words}")]) == 2
        assert message in capsys.readouterr().err
    assert corrupt(*FEW, "--constants", "cifar") == 2
    Path("photos/ant/a.jpg").rename("photos/ant/a.jpeg")
    assert corrupt(*FEW) == 2
    assert capsys.readouterr().err.count("Choose another --out") == 2
