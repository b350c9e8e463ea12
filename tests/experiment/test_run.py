"""The runner, through its command line."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from cuplot_plugin import adapt
from cuplot_plugin.cli import main
from cuplot_plugin.config._build import build_method
from cuplot_plugin.config._load import load_config
from cuplot_plugin.data._releases import RELEASES
from cuplot_plugin.data.corruptions._catalogue import CORRUPTIONS
from cuplot_plugin.methods._adapter import Adapter
from cuplot_plugin.models import _robustbench
from tests.data.test_folders import publish
from tests.support import ROOT, tiny_net, write_arrays

MODEL = """
from tests.support import tiny_net
from tests.gradients.oracle import Lambda
from torch import nn
def ten(): return tiny_net(10)
def seven(): return tiny_net(7)
def grey(): return tiny_net(10)[3:]
def no_backward(): return Lambda(lambda m, x: m.net(x).sigmoid().mul_(2), net=ten())
def lazy(): return ten().append(nn.LazyLinear(10))
def nan_on_fog(): return Lambda(lambda m, x: m.net(x) / x[:, :1, 0, 0], net=ten())
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_arrays(tmp_path / "data" / "CIFAR-10-C")
    (tmp_path / "net.py").write_text(MODEL)
    common = "MODEL.ARCH net.py:ten CORRUPTION.TYPE fog,snow TEST.BATCH_SIZE 8 TEST.NUM_WORKERS 0"
    return lambda method, words="": [
        "--cfg",
        f"cfgs/cifar10_c/{method}.yaml",
        *common.split(),
        *words.split(),
    ]


@pytest.fixture
def run(command, tmp_path, capsys):
    def run(method, words=""):
        assert main(["run", *command(method, words)]) == 0, capsys.readouterr().err
        log = capsys.readouterr().out
        path = tmp_path / re.search(r"results: (.*)", log)[1]
        return json.loads(path.read_text()), path.parent, log

    return run


def test_counts_are_those_of_the_model_itself(run, tmp_path):
    record, folder, log = run("source", "CORRUPTION.SEVERITY 5,2")
    expected = []
    for name in ("fog", "snow"):
        array = torch.tensor(np.load(tmp_path / "data" / "CIFAR-10-C" / f"{name}.npy"))
        for severity in (5, 2):
            logits = tiny_net(10)(array.view(5, 20, 32, 32, 3)[severity - 1].movedim(3, 1) / 255)
            errors = int((logits.argmax(1) != torch.arange(20) % 10).sum())
            expected.append({"name": name, "severity": severity, "samples": 20, "errors": errors})
            assert f"cifar10_c error % [{name}{severity}][#samples=20]: {5 * errors}.00%\n" in log
    assert record["domains"] == [domain | {"non_finite": 0} for domain in expected]
    rates = [5 * domain["errors"] for domain in expected]
    assert record["mean_error"] == pytest.approx(np.mean(rates))
    summary = f"mean error: {np.mean(rates):.2f}%, mean error at 5: {np.mean(rates[::2]):.2f}%\n"
    assert log.endswith(summary)
    assert (folder / "log.txt").read_text() == log


def test_the_record_keeps_every_field_of_format_1(run):
    def shape(value):
        if isinstance(value, dict):
            return {f"{key}.{rest}" for key, inner in value.items() for rest in shape(inner)}
        if isinstance(value, list) and value:
            return shape(value[0])
        return {type(value).__name__}

    record = run("cuplot")[0]
    stored = json.loads((ROOT / "tests" / "fixtures" / "results-1.json").read_text())
    assert shape(stored) - shape(record) <= {"versions.robustbench.str"}
    assert (record["format_version"], record["predict"], record["seed"]) == (1, "after", 1)
    assert record["score_backends"] == ["triton" if torch.cuda.is_available() else "torch"]
    assert not record["data"]["official"]


def test_the_folder_follows_what_can_change_a_count_and_nothing_else(run, tmp_path):
    record, folder, _ = run("cuplot")
    shutil.copytree(tmp_path / "data", tmp_path / "elsewhere")
    shutil.copy(tmp_path / "net.py", tmp_path / "elsewhere")
    moved = "DATA_DIR elsewhere SAVE_DIR other TEST.NUM_WORKERS 2 MODEL.ARCH elsewhere/net.py:ten"
    same, same_folder, _ = run("cuplot", moved)
    assert (same_folder.name, same["domains"]) == (folder.name, record["domains"])
    torch.save(tiny_net(10, seed=4).state_dict(), tmp_path / "other.pt")
    np.save(tmp_path / "elsewhere" / "CIFAR-10-C" / "labels.npy", np.zeros(20))
    changes = ["OPTIM.LR 0.01", "RNG_SEED 0", "MODEL.CKPT_PATH other.pt", "DATA_DIR elsewhere"]
    assert len({folder, *(run("cuplot", change)[1] for change in changes)}) == 5


@pytest.mark.parametrize("setting", ["continual", "reset_each_shift"])
def test_the_method_gets_images_and_severities_and_is_reset_as_set(run, monkeypatch, setting):
    events, forward = [], Adapter.forward

    def spy(self, images, difficulty=None):
        events.append(None if difficulty is None else difficulty.tolist())
        return forward(self, images, difficulty)

    monkeypatch.setattr(Adapter, "forward", spy)
    monkeypatch.setattr(Adapter, "reset", lambda self: events.append("reset"))
    run("tent", f"SETTING {setting} CORRUPTION.NUM_EX 9 CORRUPTION.SEVERITY 3")
    assert events[:2] == [None, "reset"]  # the trial batch of noise
    assert events[2:] == (["reset"] * (setting != "continual") + [[3] * 8, [3]]) * 2


def test_a_config_and_adapt_build_the_same_method():
    images = torch.rand(2, 12, 3, 8, 8)
    for name in ("cuplot", "shot_im", "deyo", "tent_curriculum"):
        cfg = load_config(f"cifar100_c/{name}.yaml", ["CHANNELS_LAST", "false"])
        ours, theirs = build_method(cfg, tiny_net(), name), adapt(tiny_net(), name)
        assert all(torch.equal(ours(batch), theirs(batch)) for batch in images)


def test_mixed_domains_are_also_counted_apart_and_failed_predictions_are_errors(run):
    words = "SETTING mixed_domains MODEL.ARCH net.py:nan_on_fog PRINT_EVERY 5 OPTIM.LR 1"
    record, _, log = run("source", words)
    (mixed,) = record["domains"]
    fog, snow = mixed["parts"]
    assert (fog["samples"], fog["errors"], fog["non_finite"], snow["non_finite"]) == (20, 20, 20, 0)
    assert (mixed["name"], mixed["samples"], mixed["errors"]) == ("mixed", 40, 20 + snow["errors"])
    for line in ("[mixed5][#samples=40]", "#batches=5 ", "not finite", "does not use OPTIM.LR"):
        assert line in log


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("OPTIM.RATE 1", "Unknown config key"),
        ("CORRUPTION.TYPE fog,snwo", "Did you mean 'snow'"),
        ("CORRUPTION.TYPE fog,frost", "lacks frost.npy"),
        ("CORRUPTION.DATASET cifar10", "Did you mean 'cifar10_c'"),
        ("CORRUPTION.NUM_EX 0", "-1 for all"),
        ("DATA_DIR no/such", "not a folder"),
        ("SAVE_DIR net.py/out", "Choose another SAVE_DIR"),
        ("MODEL.CKPT_PATH absent.pt", "no checkpoint file"),
        ("MODEL.CKPT_PATH net.py", "no checkpoint"),
        ("MODEL.ARCH net.py:seven", "7 classes, and 10 are expected"),
        ("MODEL.ARCH net.py:grey", "fails on RGB images"),
        ("MODEL.ARCH net.py:no_backward", "backward pass works"),
        ("MODEL.ARCH net.py:lazy", "lazy layers"),
        ("OPTIM.LR 1e40", "Check the OPTIM keys"),
        ("CUPLOT.BANK_SIZE 1e14", "Lower TEST.BATCH_SIZE"),
        ("MODEL.CKPT_PATH ~no-such-user/x.pt", "no checkpoint file"),
        ("OPTIM.METHOD SGD OPTIM.DAMPENING 0.5", "Nesterov"),
        ("--cfg cfgs/cifar10_c/cuplto.yaml", "Did you mean 'cfgs/cifar10_c/cuplot.yaml'"),
    ],
)
def test_a_mistake_ends_with_status_2_before_any_work(command, capsys, tmp_path, words, message):
    assert main(["run", *command("cuplot", words)]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "output").exists()


def test_the_script_is_the_command_and_shows_no_traceback(command):
    script = [sys.executable, ROOT / "test_time.py", *command("source", "TEST.BATCH_SIZE 0")]
    result = subprocess.run(script, capture_output=True, text=True)
    assert result.returncode == 2
    assert (
        result.stderr == "error: TEST.BATCH_SIZE is '0'. Give a whole number that is at least 1.\n"
    )


def test_the_main_command_downloads_and_runs_the_real_resnext(server, tmp_path, monkeypatch):
    zoo = _robustbench.zoo("cifar100")
    if zoo is None:
        pytest.skip("needs the extra `benchmark`")
    entry = zoo["Hendrycks2020AugMix_ResNeXt"]
    weights = entry["model"]().state_dict()
    released = {f"module.{k}": v for k, v in weights.items() if k not in ("mu", "sigma")}
    assert len(released) == len(weights) - 2
    torch.save({"state_dict": released}, server.root / "1ocnHbvDdOBLvgNr6K7vEYL08hUdkD1Rv")
    arrays = write_arrays(tmp_path / "arrays", list(CORRUPTIONS)[:15], images=16)
    monkeypatch.setitem(RELEASES, "cifar100_c", publish(RELEASES["cifar100_c"], server, arrays))
    monkeypatch.setattr(_robustbench, "_DRIVE", server.url + "/{}")
    monkeypatch.chdir(tmp_path)

    words = (
        "run --cfg cfgs/cifar100_c/cuplot.yaml TEST.BATCH_SIZE 16 CORRUPTION.TYPE fog,snow,frost"
    )
    assert main(words.split()) == 0
    (path,) = tmp_path.glob("output/*/results.json")
    record = json.loads(path.read_text())
    assert [(d["samples"], d["non_finite"]) for d in record["domains"]] == [(16, 0)] * 3
    assert (record["data"]["official"], record["skipped_updates"]) == (True, 0)
    assert "per-sample" not in record["score_backends"]
    assert (tmp_path / "ckpt/cifar100/corruptions/Hendrycks2020AugMix_ResNeXt.pt").exists()
    assert len(server.asked) == 2


def test_in_the_demo_each_method_beats_the_one_before(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    table = dict(re.findall(r"^(\w+) +([\d.]+)%", capsys.readouterr().out, re.MULTILINE))
    assert float(table["source"]) > float(table["norm_test"]) > float(table["cuplot"])
    assert len(list(tmp_path.glob("*/results.json"))) == 3
