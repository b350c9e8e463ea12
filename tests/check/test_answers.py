"""The check's three answers, with a reference, with class folders, and along a time series."""

import json
import shlex
from pathlib import Path

import pytest
import torch

from cuplot_plugin.check.check import checked_order
from cuplot_plugin.cli import main
from tests.digits import CLEAN, TRUTH, error, trained, write_digits
from tests.support import ROOT, write_classes

NET = f"""
import sys, torch
sys.path.insert(0, {str(ROOT)!r})
from tests.digits import for_rgb
from tests.gradients.oracle import Lambda
def threes():
    def forward(m, x):
        z = m.net(x)
        return torch.stack([z[:, [0, 1, 2, 4, 5, 6, 7, 8, 9]].logsumexp(1), z[:, 3]], 1)
    return Lambda(forward, net=for_rgb())
"""
IMAGES, LABELS = CLEAN[:256], TRUTH[:256]


def write_labelled(name, images, labels):
    write_classes(Path(name), (images[:, 0] * 255).round().byte().numpy(), list(labels))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)


def check(words="", usual=TRUTH[512:].tolist()):  # noqa: B008
    write_labelled("usual", CLEAN[512:], usual)
    model = "MODEL.ARCH net.py:for_rgb TEST.NUM_WORKERS 0 SOURCE.NUM_WORKERS 0"
    assert main(shlex.split(f"check photos --out out --reference usual {model} {words}")) == 0
    return json.loads(Path("out/check.json").read_text())


def test_a_drift_is_named_its_cost_is_estimated_and_the_page_shows_it_restored():
    write_digits(Path("photos"), IMAGES * 0.2)
    record, page = check(), Path("out/check.html").read_text()
    assert (record["verdict"], record["drifted"], record["changes"][0]) == ("adapt", True, "darker")
    unadapted, adapted = (one["accuracy"] for one in record["candidates"][:2])
    assert unadapted == pytest.approx(100 - error(trained()(IMAGES * 0.2), LABELS), abs=8)
    assert adapted > unadapted + 15
    assert len({distance for _, distance in record["distances"]}) > 200
    assert page.count('alt="After"') == 6


def test_a_drift_that_no_candidate_fixes_has_a_verdict_of_its_own():
    write_digits(Path("photos"), IMAGES.flip(2))
    record = check()
    assert record["verdict"] == "drifted, and adapting will not fix it"
    assert (record["drifted"], record["recommended"]) == (True, "folder/source.yaml")


def test_a_new_mix_of_classes_is_no_reason_to_adapt():
    write_digits(Path("photos"), CLEAN[:512][TRUTH[:512] < 3])
    record = check()
    assert (record["verdict"], record["drifted"]) == ("do not adapt", False)
    assert "mix of classes has changed" in record["answers"]["Has it drifted?"]


def test_class_folders_give_the_accuracy_and_the_recall_of_a_rare_class():
    def names(labels):
        return ["defect" if label == 3 else "good" for label in labels]

    Path("names.txt").write_text("good\ndefect")  # This is not the folders' order.
    write_labelled("photos", IMAGES * 0.15, names(LABELS))
    record = check("--names names.txt MODEL.ARCH net.py:threes", names(TRUTH[512:]))
    (row,) = (row for row in record["recall"] if row["label"] == 1)
    chosen = [one["config"] for one in record["candidates"]].index(record["recommended"])
    assert (record["labelled"], row["images"]) == (256, int((LABELS == 3).sum()))
    assert row["found"][0] < row["images"] / 3 < row["found"][chosen] / 2
    sentence = f"finds {row['found'][0]} of {row['images']} images of defect, and found"
    assert sentence in record["answers"]["How much was lost?"]
    assert "Recall by class" in Path("out/check.html").read_text()


def test_folders_that_are_not_the_classes_are_not_taken_as_labels(capsys):
    write_labelled("photos", IMAGES, [f"camera {number % 10}" for number in range(256)])
    assert check()["labelled"] == 0
    assert "not taken as labels" in capsys.readouterr().out


def test_a_drift_at_the_end_of_a_long_series_is_found():
    write_digits(Path("photos"), torch.cat([CLEAN[:400], IMAGES[:128] * 0.2]))
    record = check("--keep-order --limit 256")
    assert (record["verdict"], record["drifted"]) == ("adapt", True)
    assert [is_raised for _, is_raised in record["alarms"]] == [False, False, True, True]
    order = checked_order(2300, 0, True, 2000).tolist()
    assert (order == sorted(set(order)), len(order), order[-1]) == (True, 2000, 2299)


def test_class_folders_in_their_own_order_are_not_taken_as_labels():
    write_labelled("photos", IMAGES[:128], LABELS[:128].tolist())
    record = check("--keep-order")
    assert (record["labelled"], record["all_labelled"]) == (0, False)
