"""What format 1 stored must open in every later release. Never regenerate these fixtures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

from cuplot_plugin.base.retired import RETIRED_KEYS
from cuplot_plugin.cli import main
from cuplot_plugin.config.load import load_config
from cuplot_plugin.experiment.record import run_folder
from cuplot_plugin.storage.tensor_files import read_note
from tests.support import FIXTURES, write_classes

STUDY = FIXTURES / "study-1"
(RUN,) = STUDY.glob("cuplot-*")
STORED = json.loads((RUN / "results.json").read_text())
TRAINING = "TRAIN.STEPS 4 TRAIN.BATCH_SIZE 4 TRAIN.VALIDATE_EVERY 2 SOURCE.NUM_WORKERS 0"


def shape(value):
    if isinstance(value, dict):
        return {f"{key}.{rest}" for key, inner in value.items() for rest in shape(inner)}
    return shape(value[0]) if isinstance(value, list) and value else {type(value).__name__}


def test_a_run_keeps_its_folders_name():
    assert run_folder(load_config(RUN / "config.yaml"), STORED).name == RUN.name


def test_a_state_continues_to_a_record_with_every_stored_field(run):
    # The state was saved before this config had the recipe's filter and pull.
    words = "TEST.KEEP_SAMPLES 6 CUPLOT.BANK_SIZE 2 LAYERS.FILTER_LR 0 CUPLOT.PULL 0"
    folder = run("cuplot", words)[1]
    shutil.copy(FIXTURES / "run-state-1.safetensors", folder / "state.safetensors")
    record, _, log = run("cuplot", words)
    assert "continuing at batch 3 of 6" in log
    assert record["domains"][0] == STORED["domains"][0]
    missing = shape(STORED) - shape(record) - {"versions.robustbench.str"}
    assert {".".join(field.split(".")[1:3]) for field in missing} <= RETIRED_KEYS.keys()
    old, new = (dict(np.load(path / "trace.npz")) for path in (RUN, folder))
    assert all((new[key].shape, new[key].dtype) == (v.shape, v.dtype) for key, v in old.items())


def test_a_study_has_its_status_and_its_report(tmp_path, capsys):
    shutil.copytree(STUDY, tmp_path / "study")
    (tmp_path / "study.yaml").write_text(f"base: study/{RUN.name}/config.yaml")
    assert main(["sweep", str(tmp_path / "study.yaml"), "--status", "SAVE_DIR", str(tmp_path)]) == 0
    assert capsys.readouterr().out.endswith("\n1 finished\n")
    assert main(["report", str(tmp_path)]) == 0
    assert f"{STORED['mean_error']:.2f}" in capsys.readouterr().out
    assert (tmp_path / "report.html").read_text().count("<figure>") == 5


def test_a_bundle_gives_its_report_and_is_made_again_with_the_same_files(tmp_path, capsys):
    bundle = FIXTURES / "bundle-1"
    assert main(["report", str(bundle), "--out", str(tmp_path)]) == 0
    assert f"{STORED['mean_error']:.2f}" in capsys.readouterr().out
    assert main(["submit", str(bundle), "--unofficial", "--out", str(tmp_path)]) == 0
    old, new = (
        json.loads((folder / "bundle.json").read_text())
        for folder in (bundle, *tmp_path.glob("submission-*"))
    )
    assert "net.py:ten is not in the bundle" in capsys.readouterr().out
    assert old["files"].keys() <= new["files"].keys()
    assert old["files"]["benchmark.md"] == new["files"]["benchmark.md"]


def train(command):
    images = (np.arange(30 * 8 * 8 * 3) % 251).astype(np.uint8).reshape(30, 8, 8, 3)
    write_classes(Path("plain"), images, np.arange(30) % 10, "ppm")  # the same bytes anywhere
    words = f"SOURCE.DIR plain MODEL.CKPT_PATH net.safetensors {TRAINING}"
    return main(["train", *command("source", words)])


def test_a_training_state_continues_to_its_checkpoint(command, capsys):
    shutil.copy(FIXTURES / "training-state-1.safetensors", "net.safetensors.state")
    assert train(command) == 0
    assert "continuing from step 2" in capsys.readouterr().out
    for name, stored in load_file(FIXTURES / "checkpoint-1.safetensors").items():
        assert load_file("net.safetensors")[name].numpy() == pytest.approx(stored.numpy(), abs=1e-3)


def test_a_checkpoint_is_known_as_trained_and_runs(command, run, capsys):
    shutil.copy(FIXTURES / "checkpoint-1.safetensors", "net.safetensors")
    assert train(command) == 0
    assert "trained already" in capsys.readouterr().out
    trained_on = run("source", "MODEL.CKPT_PATH net.safetensors")[0]["model"]["trained_on"]
    assert trained_on["source_domains"] == read_note(Path("net.safetensors"))["source_domains"]
