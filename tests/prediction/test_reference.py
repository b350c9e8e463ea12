"""`cuplot predict` and `cuplot check` with a reference, on digits that a dark camera has taken."""

import csv
import json
import shlex
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.cli import main
from tests.digits import CLEAN, IMAGES, TRUTH, as_files_hold, error, for_rgb, write_digits
from tests.support import ROOT

DARK, LABELS = as_files_hold(CLEAN[:256] * 0.2), TRUTH[:256]
NET = f"import sys\nsys.path.insert(0, {str(ROOT)!r})\nfrom tests.digits import for_rgb\n"
MODEL = "MODEL.ARCH net.py:for_rgb TEST.NUM_WORKERS 0 SOURCE.NUM_WORKERS 0"


@pytest.fixture(autouse=True)
def _in_a_folder_with_digits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)
    write_digits(Path("dark"), DARK)
    write_digits(Path("usual ones"), IMAGES[:128])


def predict(words, folder="dark"):
    return main(shlex.split(f"predict {folder} --out predictions.csv {words} {MODEL}"))


def predicted_error(labels=LABELS):
    rows = csv.DictReader(Path("predictions.csv").read_text().splitlines())
    return (
        100 * sum(int(row["class"]) != labels[int(row["path"][:-4])] for row in rows) / len(labels)
    )


@pytest.mark.parametrize(
    ("words", "name"), [("", "m.onnx"), ("--cfg folder/source.yaml TEST.RESTORE true", "m.pt2")]
)
def test_a_reference_corrects_the_shift_and_the_export_leaves_clean_images_alone(words, name):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert predict(f"--reference 'usual ones' --export {name} {words}") == 0
    assert predicted_error() < error(for_rgb()(DARK), LABELS) / 3
    images = torch.cat([DARK, as_files_hold(CLEAN[:64])])
    if name == "m.onnx":
        session = onnxruntime.InferenceSession(name)
        logits = torch.tensor(session.run(["logits"], {"images": images.numpy()})[0])
    else:
        logits = torch.export.load(name).module()(images)
    assert error(logits[:256], LABELS) <= predicted_error() + 2
    assert_close(logits[256:], for_rgb()(images[256:]), atol=1e-3, rtol=0)


def test_a_reference_that_is_missing_is_refused(capsys):
    for words, message in (
        ("--cfg folder/tent.yaml TEST.RESTORE true", "--reference DIR"),
        ("SOURCE.REFERENCE 256", "in --reference"),
        ("--reference nowhere", "nowhere is not a folder"),
    ):
        assert predict(words) == 2
        assert message in capsys.readouterr().err


def test_a_state_routes_and_restores_in_python_on_normalised_images_and_comes_back():
    words = "MODEL.MEAN 0.01,0.02,0 MODEL.STD 0.7,1,1.5 CUPLOT_AUTO.FILTER_RATE 0"
    mean, std = torch.tensor([[0.01, 0.02, 0], [0.7, 1, 1.5]]).view(2, 3, 1, 1)
    assert predict(f"--reference 'usual ones' --save-state state --export m.pt2 {words}") == 0
    tta, images = adapt(for_rgb(), filter_rate=0), torch.cat([DARK, as_files_hold(CLEAN[:64])])
    tta.load_state_dict(load_file("state"))
    expected = torch.export.load("m.pt2").module()(images)
    assert_close(tta.predict((images - mean) / std), expected, atol=1e-3, rtol=0)
    assert_close(tta.export()((images - mean) / std), expected, atol=1e-3, rtol=0)
    save_file(tta.state_dict(), "state")
    assert predict(f"--load-state state {words}") == 0
    assert predicted_error() < error(for_rgb()(DARK), LABELS) / 3


def test_the_check_takes_a_reference_and_puts_it_in_its_command():
    assert main(shlex.split(f"check dark --out out --reference 'usual ones' {MODEL}")) == 0
    record = json.loads(Path("out/check.json").read_text())
    assert record["verdict"] == "adapt"
    assert all("--reference 'usual ones'" in one["command"] for one in record["candidates"])


def test_any_method_reports_where_a_drift_begins(capsys):
    assert predict("--reference 'usual ones' --cfg folder/tent.yaml --keep-order") == 0
    assert "the images have drifted by 063.png: darker" in capsys.readouterr().out


def test_keep_order_turns_the_temporal_prior_on_unless_it_is_unset():
    labels, order = TRUTH[:400].sort(stable=True)
    write_digits(Path("frames"), (CLEAN[order] + 0.4 * torch.randn(400, 1, 8, 8)).clamp(0, 1))
    errors = []
    for words in ("", "TEST.TEMPORAL false"):
        assert predict(f"--keep-order {words}", "frames") == 0
        errors.append(predicted_error(labels))
    assert errors[0] < errors[1] * 2 / 3
