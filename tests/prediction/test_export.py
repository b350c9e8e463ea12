"""`cuplot predict --export`: what is written, what is refused, and the documented preprocessing."""

import csv
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch.testing import assert_close

from cuplot_plugin.cli import main
from cuplot_plugin.data.pixels import to_rgb
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.prediction.preprocessing_graph import Preprocessing
from tests.data import odd_files as odd
from tests.digits import CLEAN, IMAGES, TRUTH, as_files_hold, error, for_rgb, write_digits
from tests.models.test_huggingface import save
from tests.models.test_published_forms import PHOTOS, publish  # noqa: F401
from tests.support import ROOT, noise

NET = f"""
import sys, torch
sys.path.insert(0, {str(ROOT)!r})
from tests.digits import for_rgb
from tests.gradients.oracle import Lambda
def unknown_to_onnx(): return Lambda(lambda m, x: m.net(x).lgamma().digamma(), net=for_rgb())
"""
MODEL = "MODEL.ARCH net.py:for_rgb TEST.NUM_WORKERS 0 SOURCE.NUM_WORKERS 0"
DARK = CLEAN[:128] * 0.15


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)


def predict(words):
    return main(shlex.split(f"predict photos --out out.csv {MODEL} {words}"))


@pytest.mark.parametrize("reference", ["--reference usual", ""])
def test_an_export_from_dark_frames_gives_clean_ones_the_source_models_answers(reference):
    write_digits(Path("photos"), DARK), write_digits(Path("usual"), IMAGES[:128])
    assert predict(f"--cfg folder/norm_test.yaml --export m.pt2 {reference}") == 0
    exported, clean = torch.export.load("m.pt2").module(), as_files_hold(CLEAN[128:256])
    assert error(exported(as_files_hold(DARK)), TRUTH[:128]) < 10
    assert_close(exported(clean), for_rgb()(clean), atol=1e-4, rtol=0)


def test_an_export_that_disagrees_with_the_method_is_not_written(capsys):
    write_digits(Path("photos"), torch.cat([CLEAN[:128] * 0.05 + 0.9, DARK / 3]))
    words = "--cfg folder/norm_test.yaml --keep-order --export m.pt2 --save-state state"
    assert predict(words) == 2
    assert "m.pt2 is not written" in capsys.readouterr().err
    assert {path.name for path in Path().iterdir()} == {"net.py", "photos", "out.csv"}


def test_an_operator_that_onnx_lacks_is_named_before_any_work(capsys):
    pytest.importorskip("onnxruntime")
    write_digits(Path("photos"), DARK[:8])
    assert predict("--export m.onnx MODEL.ARCH net.py:unknown_to_onnx") == 2
    assert re.search("(di|l)gamma", capsys.readouterr().err)
    assert not Path("out.csv").exists()


def test_a_full_disk_gives_status_2_and_keeps_the_earlier_export():
    pytest.importorskip("resource")
    write_digits(Path("photos"), DARK[:8])
    Path("m.pt2").write_text("earlier")
    Path(".m.pt2.0123.partial").write_text("left by a killed process")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    code = f"import sys; from cuplot_plugin.cli import main; {limit}; sys.exit(main())"
    words = f"predict photos --out out.csv --export m.pt2 {MODEL}".split()
    result = subprocess.run(
        [sys.executable, "-B", "-c", code, *words], capture_output=True, text=True
    )
    assert (result.returncode, "Could not write m.pt2" in result.stderr) == (2, True)
    assert [path.read_text() for path in Path().glob("*m.p*")] == ["earlier"]


def test_the_manuals_code_gives_the_csvs_classes_for_a_cropping_processor_and_odd_files():
    pytest.importorskip("onnxruntime")
    save(pytest.importorskip("transformers"), "MobileViT")
    Path("photos").mkdir()
    for number, pixels in enumerate(noise(24, 6)):
        image = Image.fromarray(pixels).resize((41 + 3 * number, 70 - number))
        if number % 4 == 1:
            image = Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 16)  # 12 bits
        elif number % 4 == 2:
            image.putalpha(image.getchannel("R").rotate(180))
        (exif := Image.Exif())[274] = 6 if number % 4 == 3 else 1
        image.save(f"photos/{number}.{'jpg' if number % 4 == 3 else 'png'}", exif=exif)
    odd.save("photos/adobe.jpg", icc_profile=odd.ADOBE_RGB, exif=odd.MISTYPED_EXIF)
    odd.save("photos/large.png", icc_profile=odd.ADOBE_RGB + bytes(2**21))
    odd.save_white_is_zero(Path("photos/scan.tif"), odd.PICTURE[..., 0] * np.uint16(16))
    assert predict("--cfg folder/source.yaml --export camera.onnx MODEL.ARCH saved") == 0
    code = re.search(r"(?s)```py\n(.*?)print\(", (ROOT / "docs" / "deploy.md").read_text())[1]
    exec(code.replace("int(logits.argmax())", "logits[0]"), names := {})
    for row in csv.DictReader(Path("out.csv").read_text().splitlines()):
        probs = torch.tensor(names["classify"](f"photos/{row['path']}")).softmax(0)
        assert int(probs.argmax()) == int(row["class"])
        assert float(probs.max()) == pytest.approx(float(row["confidence"]), abs=1e-3)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize(
    ("resize", "squash", "rounds_down"),
    [
        (32, True, False),
        (39, False, False),
        (39, False, True),
        (29, False, False),
        (29, False, True),
    ],
)
def test_the_preprocessing_graph_frames_as_the_command_does(
    resize, squash, rounds_down, interpolation
):
    frame = Framing(32, resize, squash, interpolation, rounds_down)
    for number, size in enumerate([(32, 32), (101, 47), (53, 211), (9, 13), (1, 1)]):
        image = Image.fromarray(noise(1, 20)[0]).resize(size)
        image.putalpha([255, image.getchannel("G"), 0, 20, 255][number])
        pixels = Preprocessing(frame)(torch.tensor(np.asarray(image)))[0] * 255
        differences = (pixels - frame(to_rgb(image, 255))).abs()
        assert (differences > 2).float().mean() < 0.035  # "Nearest" may tie in one row.
        assert differences.median() < 0.01


@pytest.mark.parametrize(
    "frame",
    [
        Framing.of_size((32, 96), (35, 106), True, "bilinear"),
        Framing.of_size((32, 96), (35, 106), False, "bicubic"),
        Framing.of_size((48, 32), (48, 48), False, "bilinear", margin_rounds_down=True),
        Framing.of_size((32, 96), (32, 96), False, "bicubic", fill=(124, 116, 104)),
        Framing.of_size((32, 32), (35, 35), False, "bilinear", fill=(0, 0, 0)),
    ],
)
def test_the_graph_makes_oblongs_and_borders_as_the_command_does(frame):
    for size in [(96, 32), (101, 47), (53, 211), (9, 13), (128, 10), (1, 1)]:
        image = Image.fromarray(noise(1, 20)[0]).resize(size).convert("RGBA")
        pixels = Preprocessing(frame)(torch.tensor(np.asarray(image)))[0] * 255
        assert_close(pixels, frame(to_rgb(image, 255)).float(), atol=2.01, rtol=0)


def test_an_oblong_model_with_a_border_is_exported_with_its_preprocessing(publish):  # noqa: F811
    network = publish(input_size=(3, 32, 96), crop_mode="border")
    config = timm.data.resolve_model_data_config(network)
    transform = timm.data.create_transform(**config)
    to_pixels = timm.data.create_transform(**config, normalize=False)
    Path("photos").mkdir()
    for number, photo in enumerate(PHOTOS):
        photo.save(f"photos/{number}.png")
    assert predict("--cfg folder/source.yaml --export m.pt2 MODEL.ARCH hf-hub:owner/name") == 0
    prepare, model = (torch.export.load(name).module() for name in ("m.preprocess.pt2", "m.pt2"))
    for photo in PHOTOS:
        images = prepare(torch.tensor(np.asarray(photo.convert("RGBA"))))
        assert_close(255 * images[0], to_pixels(photo).float(), atol=2.01, rtol=0)
        assert_close(model(images), network(transform(photo)[None]), atol=1e-4, rtol=0)
