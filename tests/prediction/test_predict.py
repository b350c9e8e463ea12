import csv
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file, save_file

from cuplot_plugin import adapt
from cuplot_plugin.cli import main
from cuplot_plugin.data.image_files import read_image
from cuplot_plugin.data.order import shuffled
from cuplot_plugin.models import timm_models, torchvision_models
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.prediction.state import locking_state
from cuplot_plugin.storage.tensor_files import read_tensors, write_tensors
from tests.support import FIXTURES, noise, tiny_net

PIXELS = noise(20, 16)


@pytest.fixture
def predict(command):
    Path("photos/b").mkdir(parents=True)
    for number, image in enumerate(PIXELS):
        Image.fromarray(image).save(f"photos/{'b/' * (number >= 10)}{number:02}.png")

    def predict(words="", method="cuplot"):
        common = "MODEL.ARCH net.py:ten TEST.BATCH_SIZE 8 TEST.NUM_WORKERS 0 --out out.csv"
        return main(f"predict photos --cfg folder/{method}.yaml {common} {words}".split())

    return predict


def rows():
    with Path("out.csv").open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        return list(csv.DictReader(file))


def assert_rows_are(tta, order):
    logits = torch.empty(20, 10)
    for index in np.array_split(order, 3):
        logits[index] = tta(torch.tensor(PIXELS[index]).movedim(3, 1) / 255)
    assert [int(row["class"]) for row in rows()] == logits.argmax(1).tolist()
    confidences = [float(row["confidence"]) for row in rows()]
    assert confidences == pytest.approx(logits.softmax(1).amax(1).tolist(), abs=1e-4)


def test_images_are_fed_in_a_seeded_shuffle_or_in_order_and_written_by_path(predict):
    for words, order in (("RNG_SEED 4", shuffled(20, 4, -1)), ("--keep-order", np.arange(20))):
        assert predict(words, "tent") == 0
        assert_rows_are(adapt(tiny_net(10), "tent", temporal=words == "--keep-order"), order)
    assert list(rows()[0]) == ["path", "class", "confidence"]
    assert [row["path"] for row in rows()[9:11]] == ["09.png", "b/10.png"]


def test_the_next_folder_carries_on_from_the_saved_state(predict):
    tta, results = adapt(tiny_net(10), "tent", lr=0.05, temporal=True), set()
    for words in ("", "--load-state kept/state", "--load-state kept/state"):
        assert predict(f"--keep-order OPTIM.LR 0.05 --save-state kept/state {words}", "tent") == 0
        assert_rows_are(tta, np.arange(20))
        results.add(Path("out.csv").read_text())
    assert len(results) == 3  # Each call has learned more.


def test_a_users_state_loads_after_one_of_ours_has_taken_its_name(predict):
    Path("mine.py").write_text("import cuplot_plugin\nclass Neo(cuplot_plugin.Adapter): pass")
    assert predict("--save-state state MODEL.ADAPTATION mine.py:Neo") == 0
    tensors, note = read_tensors(Path("state"), "")
    note["adapted_from"]["method"] = "neo"
    write_tensors(Path("state"), tensors, note)
    assert predict("--load-state state MODEL.ADAPTATION mine.py:Neo") == 0


def test_a_state_of_format_1_is_carried_on_from(predict):
    words = "MODEL.CKPT_PATH net.safetensors OPTIM.LR 0.05 CUPLOT.BANK_SIZE 2"
    shutil.copy(FIXTURES / "checkpoint-1.safetensors", "net.safetensors")
    shutil.copy(FIXTURES / "adapted-1.safetensors", "old")
    assert predict(f"{words} --save-state new") == predict(f"{words} --load-state new") == 0
    expected = [float(row["confidence"]) for row in rows()]
    assert predict(f"{words} --load-state old") == 0
    assert [float(row["confidence"]) for row in rows()] == pytest.approx(expected, abs=0.01)


def test_an_interrupted_run_leaves_the_earlier_csv_whole(predict, monkeypatch):
    assert predict() == 0
    before = sorted(Path().iterdir()), rows()
    monkeypatch.setattr(os, "fsync", Mock(side_effect=KeyboardInterrupt))
    assert predict("RNG_SEED 2 --save-state state") == 130
    assert (sorted(Path().iterdir()), rows()) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_names_and_paths_stay_text(predict, encoding):
    odd = ["=1+1.png", 'a,"b"\n.png', "é 日.png", os.fsdecode(b"\xff.png")]
    for name in odd:
        shutil.copy("photos/00.png", Path("photos", name))
    Path("names.txt").write_text("".join(f"=é,{n}\r\n" for n in range(10)) + "\r\n", encoding)
    assert predict("--names names.txt") == 0
    assert {row["path"] for row in rows()} > {f"./{odd[0]}", *odd[1:]}
    assert all(row["name"] == f"'=é,{row['class']}" for row in rows())


def test_a_prediction_that_is_not_finite_is_left_empty(predict, capsys):
    Image.new("RGB", (16, 16)).save("photos/00.png")
    assert predict("MODEL.ARCH net.py:nan_on_fog", "source") == 0
    assert rows()[0] == {"path": "00.png", "class": "", "confidence": ""}
    assert "not finite" in capsys.readouterr().out


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_preprocessing_is_the_librarys_own(predict, monkeypatch, library):
    if library == "timm":
        arch, network = "timm/resnet10t", timm.create_model("resnet10t", num_classes=3)
        expected = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    else:
        arch, network = "resnet18", torchvision.models.resnet18(num_classes=3)
        expected = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()
    torch.save(network.state_dict(), "mine.pt")
    shutil.rmtree("photos")
    Path("photos").mkdir()
    photo = Image.fromarray(noise(1, 24)[0]).resize((451, 300), Image.Resampling.BICUBIC)
    photo.save("photos/a.png")
    seen, forward = [], type(network).forward
    monkeypatch.setattr(type(network), "forward", lambda m, x: seen.append(x) or forward(m, x))
    assert predict(f"MODEL.ARCH {arch} MODEL.CKPT_PATH mine.pt", "source") == 0
    torch.testing.assert_close(seen[-1][0], expected(photo), rtol=0, atol=0.04)  # two grey levels
    assert list(rows()[0]) == ["path", "class", "confidence"]


def test_published_weights_have_their_class_names(predict, monkeypatch):
    network = torch.nn.Sequential(*tiny_net(1000))
    network[-1].bias.data[1] = 100
    monkeypatch.setattr(torchvision_models, "_pretrained", lambda *_: network)
    assert predict("MODEL.ARCH resnet50", "source") == 0
    assert {row["name"] for row in rows()} == {"goldfish"}
    assert timm_models._class_names(timm.create_model("resnet10t"))[1] == "goldfish"


def test_a_trained_checkpoint_knows_its_classes_and_their_names(predict, capsys):
    for name in ("cat", "dog"):
        shutil.copytree("photos/b", f"mine/day/{name}")
        shutil.copytree("photos/b", f"mine/night/{name}")
    model = "MODEL.ARCH digits_cnn MODEL.CKPT_PATH pets.safetensors"
    training = "DATA_DIR mine CORRUPTION.TYPE night TRAIN.STEPS 1 TRAIN.PRETRAINED false"
    assert main(f"train --cfg folder/cuplot.yaml {model} {training}".split()) == 0
    assert predict(model) == 0
    assert {(row["class"], row["name"]) for row in rows()} <= {("0", "cat"), ("1", "dog")}
    Path("mine/night/dog").rename("mine/night/Dog")  # which now sorts first
    assert main(f"run --cfg folder/source.yaml {model} DATA_DIR mine/night".split()) == 2
    assert "Dog has the label 0" in capsys.readouterr().err


def test_a_thin_strip_is_framed_without_being_blown_up(tmp_path):
    Image.new("RGB", (2_000_000, 1), (9, 9, 9)).save(tmp_path / "strip.png")
    framed = Framing(224, 256, False)(read_image(tmp_path / "strip.png"))
    assert (framed.shape, framed.unique().tolist()) == ((3, 224, 224), [9])


@pytest.mark.parametrize(
    ("words", "method", "message"),
    [
        ("--out photos/00.png", "cuplot", "ends in .csv"),
        ("--out net.py/out.csv", "cuplot", "Choose another --out"),
        ("--save-state out.csv", "cuplot", "named twice"),
        ("--save-state net.py", "cuplot", "is no adapted state"),
        ("--export m.pt", "cuplot", "ends in .onnx"),
        ("--export m.pt2", "tast", "neighbours"),
        ("--load-state absent", "cuplot", "is missing"),
        ("--load-state state", "tent", "differs in its method"),
        ("--load-state state MODEL.ARCH net.py:seven", "cuplot", "differs in its weights"),
        ("--load-state state CUPLOT.BANK_SIZE 3", "cuplot", "does not fit"),
        ("--names photos/00.png", "cuplot", "Save it as UTF-8"),
        ("--names net.py", "cuplot", "has 10 classes"),
        ("", "rmt", "SOURCE.ENABLED false"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(predict, capsys, words, method, message):
    assert predict("--out first.csv --save-state state") == 0
    assert predict(words, method) == 2
    assert message in capsys.readouterr().err
    assert not Path("out.csv").exists()


def test_an_empty_folder_and_a_broken_image_are_named(predict, capsys):
    Path("photos/b/broken.jpg").write_text("")
    assert predict() == 2
    assert "broken.jpg" in capsys.readouterr().err
    shutil.rmtree("photos")
    Path("photos").mkdir()
    assert predict() == 2
    assert "no images under" in capsys.readouterr().err


def test_running_out_of_memory_names_the_batch_size(predict, monkeypatch, capsys):
    monkeypatch.setattr(
        "cuplot_plugin.base.casting.InputCaster.to_memory_format", lambda *_: torch.empty(2**50)
    )
    assert predict() == 2
    assert "TEST.BATCH_SIZE is 8. Lower it" in capsys.readouterr().err
    with pytest.raises(RuntimeError, match="The batch has 5 samples"):
        adapt(tiny_net(), "cuplot")(torch.rand(5, 3, 8, 8))


def test_without_a_config_it_uses_cuplot_auto(predict, capsys):
    words = "MODEL.ARCH net.py:ten TEST.BATCH_SIZE 8 CUPLOT_AUTO.ENOUGH 8 TEST.NUM_WORKERS 0"
    assert main(f"predict photos --out out.csv {words}".split()) == 0
    assert_rows_are(adapt(tiny_net(10), "cuplot_auto", enough=8), shuffled(20, 1, -1))
    assert "cuplot_auto learned from" in capsys.readouterr().out


def test_one_file_is_predicted_alone(predict):
    words = "photos/b/12.png --cfg folder/source.yaml --out out.csv MODEL.ARCH net.py:ten"
    assert main(["predict", *words.split()]) == 0
    expected = tiny_net(10)(torch.tensor(PIXELS[12:13]).movedim(3, 1) / 255).argmax()
    assert [(row["path"], int(row["class"])) for row in rows()] == [("12.png", expected)]


def test_unreadable_files_are_skipped_and_listed_on_request(predict, capsys):
    assert predict() == 0
    expected = rows()
    Path("photos/=broken.jpg").write_text("no image")
    assert predict() == 2
    assert "--skip-unreadable" in capsys.readouterr().err
    assert predict("--skip-unreadable") == 0
    assert rows() == expected
    (skipped,) = csv.DictReader(Path("out.skipped.csv").read_text().splitlines())
    assert (skipped["path"], skipped["reason"][:11]) == ("./=broken.jpg", "Cannot read")


@pytest.mark.parametrize(
    ("method", "why"), [("source", "never"), ("cuplot_auto", "found no shift")]
)
def test_a_run_that_learned_nothing_says_so(predict, capsys, method, why):
    assert predict(method=method) == 0
    assert f"{method} learned nothing, as it {why}" in capsys.readouterr().out


NORMALISED = "MODEL.MEAN 0.4,0.5,0.6 MODEL.STD 0.2,0.3,0.4"


@pytest.mark.parametrize("method", ["cuplot", "cuplot_robust", "cotta", "tast_bn"])
def test_a_state_goes_from_the_command_to_python_and_back(predict, method):
    images = torch.tensor(PIXELS).movedim(3, 1) / 255
    words = "--keep-order TEST.BATCH_SIZE 20 TEST.N_AUGMENTATIONS 1 "
    if method != "cotta":  # which takes pixels
        mean, std = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.4]]).view(2, 3, 1, 1)
        images, words = (images - mean) / std, words + NORMALISED
    options = {"n_augmentations": 1} if method == "cotta" else {}
    tta = adapt(tiny_net(10), config=f"folder/{method}.yaml", temporal=True, **options)
    assert predict(f"{words} --save-state first", method) == 0
    tta.load_state_dict(load_file("first"))
    tta(images)
    save_file(tta.state_dict(), "second")
    assert predict(f"{words} --load-state second --save-state second", method) == 0
    confidences = [float(row["confidence"]) for row in rows()]
    assert confidences == pytest.approx(tta(images).softmax(1).amax(1).tolist(), abs=1e-3)
    torch.testing.assert_close(load_file("second"), tta.state_dict(), atol=3e-3, rtol=0)


def test_a_state_from_python_must_be_of_the_method_and_the_weights(predict, capsys):
    for tta, fault in (
        (adapt(tiny_net(10), "deyo"), "by deyo"),
        (adapt(tiny_net(10, 1), "cuplot"), "other"),
    ):
        save_file(tta.state_dict(), "state")
        assert predict("--load-state state") == 2
        assert fault in capsys.readouterr().err


def test_two_calls_on_one_state_both_count_and_the_file_follows_the_umask(predict, monkeypatch):
    before = os.umask(0o027)
    try:
        assert predict("--save-state state", "tent") == 0
    finally:
        os.umask(before)
    assert Path("state").stat().st_mode & 0o777 == 0o640
    waiting = threading.Event()
    monkeypatch.setattr("cuplot_plugin.storage.locks._logger.warning", lambda _: waiting.set())
    with ThreadPoolExecutor(2) as threads:
        with locking_state(Path("state")):
            words = "--load-state state --save-state state"
            calls = []
            for _ in range(2):  # in turn, since each builds its model from the global generator
                waiting.clear()
                calls.append(threads.submit(predict, words, "tent"))
                assert waiting.wait(180)
        assert [call.result() for call in calls] == [0, 0]
    for words in ("", "--load-state serial", "--load-state serial"):
        assert predict(f"--save-state serial {words}", "tent") == 0
    torch.testing.assert_close(load_file("state"), load_file("serial"), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("method", "name"),
    [pytest.param("rmt_source_free", "m.onnx", marks=pytest.mark.exhaustive), ("roid", "m.pt2")],
)
def test_an_exported_file_takes_any_batch_and_predicts_as_the_export(predict, method, name):
    onnxruntime = pytest.importorskip("onnxruntime")
    words = f"--keep-order TEST.BATCH_SIZE 20 LAYERS.FILTER_LR 0.1 --export new/{name}"
    assert predict(words, method) == 0
    images = torch.tensor(PIXELS).movedim(3, 1) / 255
    tta = adapt(tiny_net(10), config=f"folder/{method}.yaml", filter_lr=0.1)
    tta(images)
    for batch in (images[:1], images):
        if name == "m.onnx":
            session = onnxruntime.InferenceSession("new/m.onnx")
            logits = torch.tensor(session.run(["logits"], {"images": batch.numpy()})[0])
        else:
            logits = torch.export.load("new/m.pt2").module()(batch)
        torch.testing.assert_close(logits, tta.export()(batch), atol=5e-3, rtol=0)
    stored = Path("new", name).read_bytes()  # A .pt2 is an archive without compression.
    assert b"class_names" in stored
    assert not re.findall(rb"[\w/.-]+\.py\b", stored)


def test_a_private_state_and_table_stay_private(predict):
    for _ in range(2):
        assert predict("--save-state state", "tent") == 0
        modes = [Path(name).stat().st_mode & 0o777 for name in ("state", "out.csv")]
        Path("state").chmod(0o600)
        Path("out.csv").chmod(0o440)
    assert modes == [0o600, 0o440]


@pytest.mark.parametrize(
    ("method", "holds_images"),
    [("cuplot_auto", False), ("cuplot_robust", True), ("rotta", True), ("tast_bn", True)],
)
def test_saving_a_state_that_holds_images_says_so(predict, capsys, method, holds_images):
    assert predict("--save-state state", method) == 0
    assert ("holds some of your images" in "".join(capsys.readouterr())) == holds_images
    image_size = PIXELS[0].size
    sizes = [
        value[0].numel() for value in load_file("state").values() if value.dim() > 1 and len(value)
    ]
    assert any(size % image_size == 0 for size in sizes) == holds_images
