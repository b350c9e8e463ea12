"""Studies from the command line, with a real process for each job."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from cuplot_plugin.cli import main
from cuplot_plugin.sweep import launch, local
from tests.support import wait_for, write_arrays

STUDY = """\
base: cifar10_c/{method}.yaml
set: {MODEL.ARCH: "net.py:gated", CORRUPTION.TYPE: [fog, snow], TEST.BATCH_SIZE: 8}
grid: {method: [source, cuplot]}
slurm: {gpus_per_node: 0, cpus_per_task: 1, time: 10}
"""
SWEEP = ["sweep", "study.yaml", "TEST.NUM_WORKERS", "0"]
HOLD = "output/study/cuplot-*/state.safetensors"


@pytest.fixture(autouse=True)
def _study(command, tmp_path):
    (tmp_path / "study.yaml").write_text(STUDY)
    write_arrays(tmp_path / "data" / "CIFAR-10-C", images=240)


def record_of(method):
    (path,) = Path("output/study").glob(f"{method}-*/results.json")
    return json.loads(path.read_text())


def start(*words):
    command = [sys.executable, "-m", "cuplot_plugin", *SWEEP, *words]
    return subprocess.Popen(command, env=os.environ | {"HOLD_WHEN": HOLD}, start_new_session=True)


@pytest.mark.exhaustive
def test_a_killed_study_continues_to_its_report_and_bundle(run, capsys):
    assert main([*SWEEP, "--dry-run"]) == 0
    assert "2 jobs, in output/study" in capsys.readouterr().out
    assert not Path("output").exists()
    sweep = start()
    try:
        wait_for(lambda: sweep.poll() or list(Path().glob(HOLD)))
        assert main([*SWEEP, "--status"]) == 0
        assert capsys.readouterr().out.endswith("1 finished, 1 running\n")
        assert main(SWEEP) == 2
    finally:
        os.killpg(sweep.pid, signal.SIGKILL)
        sweep.wait()
    source = record_of("source")
    assert main([*SWEEP, "--bundle"]) == 0
    assert "1 finished, 1 to run" in capsys.readouterr().out
    assert (record_of("source"), record_of("cuplot")["resumed"]) == (source, 1)
    assert record_of("cuplot")["domains"] == run("cuplot")[0]["domains"]
    assert Path("output/study/report.html").exists()
    assert len(list(Path("output/study").glob("submission-unofficial-*/records/*"))) == 2


def test_failures_are_named_with_their_reasons_and_stop_no_other_job(capsys):
    models = 'MODEL.ARCH: ["net.py:seven", "net.py:no_backward", "net.py:ten"]'
    Path("study.yaml").write_text(STUDY.replace("[source, cuplot]", f"tent, {models}"))
    for words in (["--jobs", "2"], ["--status"]):
        assert main([*SWEEP, *words]) == 1
        out = capsys.readouterr().out
        assert "net.py:seven: The model has 7 classes" in out
        assert "net.py:no_backward: The method fails on this model" in out
        assert out.endswith("2 failed, 1 finished\n")


def test_the_status_is_that_of_the_jobs_asked_for(monkeypatch, capsys):
    monkeypatch.setattr(launch, "run_locally", lambda *_: None)
    refused = ["MODEL.ARCH", "net.py:seven"]
    assert main([*SWEEP, *refused, "method", "source"]) == main([*SWEEP, "method", "cuplot"]) == 1
    assert main([*SWEEP, *refused, "--status"]) == 1
    assert capsys.readouterr().out.endswith("waiting   cifar10_c/cuplot\n1 failed, 1 waiting\n")
    assert main([*SWEEP, "--status", "OPTIM.LR", "5"]) == 2


def test_each_gpu_gets_one_job(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 3")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in local._slots(0)] == ["5", "3"]


def slurm_nodes():
    if not shutil.which("sinfo"):
        return set()
    listing = subprocess.run(["sinfo", "-hN", "--format=%N"], capture_output=True, text=True)
    return set(listing.stdout.split())


# A cluster's other nodes would not see the temporary folder.
@pytest.mark.skipif(len(slurm_nodes()) != 1, reason="needs a running Slurm of one node")
@pytest.mark.parametrize("how", ["cancelled", "out of time"])
def test_a_slurm_job_that_is_stopped_continues(run, capsys, how):
    sweep = start("--slurm", "method", "cuplot")
    try:
        wait_for(lambda: sweep.poll() or list(Path().glob(HOLD)))
        job = next(Path().glob(HOLD)).with_name("slurm_job.txt").read_text()
        saved = next(Path().glob(HOLD)).stat().st_ino
        warning = ["--signal=USR2"] * (how == "out of time")  # as Slurm sends before the limit
        subprocess.run(["scancel", *warning, job], check=True)
        wait_for(lambda: next(Path().glob(HOLD)).stat().st_ino != saved)
        Path("go").touch()
        assert sweep.wait(400) == (how == "cancelled")
    finally:
        sweep.kill()
    if how == "cancelled":
        assert main([*SWEEP, "--status"]) == 1
        assert f"Slurm job {job} was cancelled" in capsys.readouterr().out
    assert main([*SWEEP, "--slurm"]) == 0
    assert record_of("cuplot")["resumed"] == 1
    assert record_of("cuplot")["domains"] == run("cuplot")[0]["domains"]


class TestAFinishedJob:
    @pytest.fixture(autouse=True)
    def _finished(self, _study, _jobs_in_this_process, monkeypatch):
        monkeypatch.setattr("cuplot_plugin.report.report.report", lambda *_, **__: None)
        self.sweep = [*SWEEP, "method", "source", "CORRUPTION.NUM_EX", "8"]
        assert main([*self.sweep, "DESC", "first"]) == 0
        (self.path,) = Path("output/study").glob("*/results.json")

    def test_a_cut_record_is_no_finished_job_and_is_repeated(self, capsys):
        sweep, whole = [*self.sweep, "DESC", "first"], record_of("source")
        self.path.write_text(cut := self.path.read_text()[:-20])
        assert main([*sweep, "--status"]) == 1
        assert capsys.readouterr().out.endswith("sweep again to repeat its run\n1 failed\n")
        assert main(sweep) == 0
        assert record_of("source")["domains"] == whole["domains"]
        assert self.path.with_suffix(".json.damaged").read_text() == cut

    def test_it_takes_a_new_description_and_changes_nothing_else(self, capsys):
        expected = record_of("source")
        alone = ["run", "--cfg", str(self.path.with_name("config.yaml"))]
        for command, text in ((self.sweep, "second"), (alone, "third"), (self.sweep, "")):
            assert main([*command, "DESC", text]) == 0
            expected["config"]["DESC"] = text or "third"
            assert record_of("source") == expected
        assert "was 'first', and is now 'second'" in capsys.readouterr().out


def test_a_reader_that_has_gone_ends_it_quietly(monkeypatch, capsys):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main([*SWEEP, "--dry-run"]) == 141
    assert capsys.readouterr().err == ""
