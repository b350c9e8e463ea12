"""A study builds the models and the data that it names."""

import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import submitit

from cuplot_plugin.cli import main
from cuplot_plugin.data.provenance import read_note
from cuplot_plugin.sweep import cluster
from cuplot_plugin.sweep.needs import absent_checkpoint, missing_models
from cuplot_plugin.sweep.study import STUDIES, read_study

MODEL = """\
MODEL: {ARCH: "net.py:ten", CKPT_PATH: "{CKPT_DIR}/net.safetensors"}
CORRUPTION: {DATASET: cifar10_c}
SOURCE: {DIR: source, NUM_WORKERS: 0}
TRAIN: {STEPS: 2, BATCH_SIZE: 4}
"""
STUDY = """\
base: model.yaml
needs: {models: model.yaml, corruptions: source}
set: {DATA_DIR: made, CORRUPTION.TYPE: [fog, snow], CORRUPTION.SEVERITY: 5, TEST.NUM_WORKERS: 0}
"""


@pytest.fixture
def sweep(command, capsys):
    Path("model.yaml").write_text(MODEL)
    Path("study.yaml").write_text(STUDY)

    def sweep(words="", status=0):
        assert main(["sweep", "study.yaml", *words.split()]) == status, capsys.readouterr()
        return "".join(capsys.readouterr())

    return sweep


@pytest.mark.exhaustive
def test_one_command_builds_what_is_missing_and_only_that(sweep):
    plan = sweep("--dry-run")
    assert "to regenerate: 2 corruptions of source into made/CIFAR-10-C" in plan
    assert "to train, by model.yaml: ckpt/net.safetensors" in plan
    assert not any(map(os.path.exists, ("made", "ckpt", "output")))
    assert "trained   ckpt/net.safetensors" in sweep()
    (record,) = Path("output/study").glob("*/results.json")
    assert json.loads(record.read_text())["data"]["origin"] == "regenerated"
    assert sweep().startswith("1 jobs in output/study: 1 finished")
    assert "to regenerate: 1 corruptions" in sweep("--dry-run CORRUPTION.TYPE fog,frost")


@pytest.mark.usefixtures("_jobs_in_this_process")
def test_the_users_own_folders_are_followed_and_never_added_to(sweep):
    assert "lacks frost.npy" in sweep("DATA_DIR data CORRUPTION.TYPE frost CKPT_DIR mine", 1)
    assert Path("mine/net.safetensors").exists()
    sweep("CORRUPTION.DATASET folder_c CKPT_DIR mine")
    assert set(read_note(Path("made"))["files"]) == {"fog5", "snow5"}
    assert "missing, and not in needs: x.pt" in sweep("--dry-run MODEL.CKPT_PATH x.pt")


def test_what_is_there_keeps_its_side_and_must_be_of_the_same_images(sweep):
    words = "corrupt source --out made --side 16 --corruptions fog --severities 5"
    assert main(words.split()) == 0
    assert "to regenerate: 1 " in sweep("--dry-run CORRUPTION.DATASET folder_c")
    next(Path("source").glob("*/*")).unlink()
    out = sweep("--dry-run CORRUPTION.DATASET folder_c CORRUPTION.TYPE fog", 2)
    assert "differ in their clean images" in out


def test_regenerated_data_stays_out_of_the_released_sets_place(sweep):
    Path("study.yaml").write_text(STUDY.replace("DATA_DIR: made, ", ""))
    assert "to regenerate" not in sweep("--dry-run")  # data/ has the set
    assert "into regenerated/CIFAR-100-C" in sweep("--dry-run CORRUPTION.DATASET cifar100_c")


def test_a_failed_training_is_named(sweep):
    out = sweep("TRAIN.LR 1e30 TRAIN.STEPS 6", 1)
    assert "failed    ckpt/net.safetensors: Training diverged" in out


@pytest.mark.parametrize("how", ["--dry-run", ""])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("CORRUPTION.TYPE fgo", "Did you mean 'fog'"),
        ("CORRUPTION.DATASET pacs CORRUPTION.TYPE skecth", "Did you mean 'sketch'"),
        ("MODEL.ARCH small_resent", "Did you mean 'small_resnet'"),
        ("MODEL.ARCH resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("MODEL.ARCH net.py:tne", "Did you mean 'ten'"),
    ],
)
def test_a_wrong_name_is_found_before_anything_is_built(sweep, how, words, message):
    assert message in sweep(f"{how} {words}", 2)
    assert not any(map(os.path.exists, ("made", "ckpt")))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("models:", "model:", "Did you mean 'models'"),
        ("models: model.yaml", "models: cifar10_c/tent.yaml", "names no file to train into"),
        ("corruptions: source", "corruptions: cifar1000", "There is no cifar1000"),
    ],
)
def test_a_wrong_need_is_named(sweep, old, new, message):
    Path("study.yaml").write_text(STUDY.replace(old, new))
    assert message in sweep("--dry-run", 2)


@pytest.mark.parametrize(("words", "lines"), [("", []), ("slurm.wckey lab", ["--wckey=lab"] * 2)])
def test_slurm_trains_first_and_gets_no_wckey_unasked(sweep, monkeypatch, words, lines):
    scripts = []

    def run_at_once(executor, task, folders, commands):
        scripts.append(executor._make_submission_file_text("true", "uid"))
        for folder, command in zip(folders, commands, strict=True):
            task(folder, command)
        return [SimpleNamespace(job_id=str(len(scripts)))] * len(folders)

    monkeypatch.setattr(submitit.SlurmExecutor, "map_array", run_at_once)
    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda _: 2))
    monkeypatch.setattr(cluster, "check_slurm", lambda: None)
    monkeypatch.setattr(cluster, "in_queue", lambda _: set())
    assert sweep(f"--detach {words}").endswith("1 finished\n")
    assert (len(scripts), re.findall("--wckey.*", "".join(scripts))) == (2, lines)


@pytest.mark.parametrize("path", sorted(STUDIES.rglob("*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_study_can_build_every_model_that_it_uses(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = read_study(path, ["RNG_SEED", "1"])
    trainings = missing_models(study.needs, study.jobs)
    assert set(trainings) == set(map(absent_checkpoint, study.jobs)) - {None}
