import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cuplot_plugin.cli import main
from cuplot_plugin.experiment import checkpointer
from cuplot_plugin.experiment.run import _Run
from tests.support import wait_for, write_arrays


def outcome(folder):
    """Finer than the counts: each batch's errors, and the adapted model's features."""
    trace = dict(np.load(folder / "trace.npz"))
    del trace["batch_seconds"]
    domains = json.loads((folder / "results.json").read_text())["domains"]
    return domains, {name: array.tolist() for name, array in trace.items()}


@pytest.fixture
def after_batches(monkeypatch):
    """Call `action` once, after so many more batches."""
    run_batch, left = _Run._run_batch, {}

    def counted(*arguments):
        result = run_batch(*arguments)
        left["count"] = left.get("count", 0) - 1
        if left["count"] == 0:
            left["action"]()
        return result

    monkeypatch.setattr(_Run, "_run_batch", counted)
    return lambda count, action: left.update(count=count, action=action)


def interrupt():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("cuplot", "MODEL.ARCH net.py:noisy"),
        ("cuplot", "SETTING reset_each_shift CURRICULUM.CRITERION random"),
        ("rmt", "SOURCE.DIR source SOURCE.NUM_WORKERS 0 RMT.NUM_SAMPLES_WARM_UP 8"),
        ("roid", "SETTING mixed_domains"),
        ("tent", "TEST.BATCH_SIZE 1 TEST.WINDOW_LENGTH 4 CORRUPTION.NUM_EX 6"),
    ],
)
def test_a_run_stopped_after_any_batch_ends_the_same(run, command, after_batches, config, words):
    words += " OPTIM.LR 0.01 TEST.KEEP_SAMPLES 8"
    whole = run(config, f"{words} SAVE_DIR whole")[1]
    for _ in range(4):
        after_batches(1, interrupt)
        assert main(["run", *command(config, words)]) == 130
    record, folder, _ = run(config, words)
    assert record["resumed"] == 4
    assert outcome(folder) == outcome(whole)
    assert not (folder / "state.safetensors").exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_to_the_whole_job_loses_nothing(run, command, tmp_path, capsys, number):
    write_arrays(tmp_path / "data" / "CIFAR-10-C", images=160)
    words = "MODEL.ARCH net.py:gated TEST.KEEP_SAMPLES 8"
    with_a_worker = command("cuplot", f"{words} TEST.NUM_WORKERS 1")
    job = subprocess.Popen(
        [sys.executable, "-m", "cuplot_plugin", "run", *with_a_worker],
        env=os.environ | {"HOLD_WHEN": "output/*/state.safetensors"},
        start_new_session=True,
    )
    try:
        wait_for(lambda: job.poll() or list(tmp_path.glob("output/*/state.safetensors")))
        assert main(["run", *command("cuplot", words)]) == 2
        assert "Another process" in capsys.readouterr().err
    finally:
        os.killpg(job.pid, number)
    assert job.wait(60) == (143 if number == signal.SIGTERM else -9)
    record, folder, _ = run("cuplot", words)
    assert record["resumed"] == 1
    assert outcome(folder) == outcome(run("cuplot", f"{words} SAVE_DIR whole")[1])


@pytest.mark.parametrize("order", [1, -1])
def test_a_request_to_requeue_is_honoured_beside_a_sigterm(command, after_batches, order):
    numbers = [signal.SIGTERM, signal.SIGUSR2][::order]
    after_batches(1, lambda: list(map(signal.raise_signal, numbers)))
    before = signal.signal(signal.SIGUSR2, lambda *_: sys.exit("requeued"))  # as submitit's does
    try:
        with pytest.raises(SystemExit, match="requeued"):
            main(["run", *command("tent")])
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert list(Path().glob("output/*/state.safetensors"))


def test_a_full_disk_leaves_the_last_good_state(run, command, after_batches, monkeypatch, capsys):
    monkeypatch.setattr(checkpointer, "SAVE_EVERY_SECONDS", 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    after_batches(2, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1])))
    try:
        status = main(["run", *command("cuplot")])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert "What it held before is intact" in capsys.readouterr().err
    _, folder, log = run("cuplot")
    assert "continuing at batch 1 of 6" in log
    assert not list(folder.glob("*.partial"))
    assert outcome(folder) == outcome(run("cuplot", "SAVE_DIR whole")[1])


def test_a_finished_run_is_repeated_only_when_asked(run, command, after_batches):
    record, folder, _ = run("tent")
    after_batches(1, interrupt)
    assert run("tent")[0] == record
    assert main(["run", *command("tent", "--rerun")]) == 130
    assert json.loads((folder / "results.json").read_text()) == record
    again = run("tent")[0]
    assert (again["resumed"], again["domains"]) == (1, record["domains"])


def test_a_damaged_state_is_named_with_its_remedy(run, command, after_batches, tmp_path, capsys):
    after_batches(1, interrupt)
    assert main(["run", *command("tent")]) == 130
    (state,) = tmp_path.glob("output/*/state.safetensors")
    state.write_bytes(state.read_bytes()[:-9])
    assert main(["run", *command("tent")]) == 2
    assert "--rerun" in capsys.readouterr().err
    assert run("tent", "--rerun")[0]["resumed"] == 0
