"""The demo, and the page of the manual that goes on from it. One test, as the demo is slow."""

import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from cuplot_plugin.cli import main
from cuplot_plugin.config.load import load_config
from cuplot_plugin.data.corruptions.registry import HELD_OUT
from tests.support import ROOT


def assert_each_method_beats_the_one_before(folder):
    records = [json.loads(path.read_text()) for path in folder.glob("*/results.json")]
    errors = {record["method"]: record["mean_error"] for record in records}
    assert errors["source"] > errors["norm_test"] > errors["cuplot"]
    page = (folder / "report.html").read_text()
    figures = ("Along the stream", "Against time", "by stage", "Features: cuplot", "first and last")
    for title in figures:
        assert title in page


def assert_the_demos_command_tunes(output):
    words = shlex.split(re.search(r"cuplot (tune .*)", output)[1])
    assert main([*words, "--trials=2", "CORRUPTION.NUM_EX=64", "TEST.KEEP_SAMPLES=0"]) == 0
    assert set(load_config("tuned/cuplot.yaml").TUNING.DOMAINS) == set(HELD_OUT)


def assert_the_camera_is_seen_to_drift_and_is_corrected(output):
    story = r"falls to (\d+)%.*raised (\d+) frames later: darker.*back to (\d+)%.*, (\d+) differ"
    unadapted, delay, served, differing = map(int, re.search(story, output, re.DOTALL).groups())
    assert (served > unadapted + 30, delay <= 32, differing) == (True, True, 0)
    assert "seen 808 frames, and drifted is True" in output
    assert Path("output/demo/camera.png").stat().st_size > 20_000


@pytest.mark.usefixtures("_jobs_in_this_process")
def test_the_manual_leads_from_the_demo_to_a_running_onnx_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "deploy.md").read_text().replace("\\\n", "")
    lines = "".join(re.findall(r"(?s)```sh\n(.*?)```", page)).splitlines()
    demo, check, predict, *_ = (shlex.split(line)[1:] for line in lines)
    outputs = []
    for command in (demo, check):
        assert main(command) == 0
        # Which candidate leads turns on the rounding in training, and so on the CPU.
        outputs.append(capsys.readouterr().out)
        assert "verdict: adapt. Use folder/" in outputs[-1]
    assert_each_method_beats_the_one_before(Path("output/demo"))
    assert_the_demos_command_tunes(outputs[0])
    assert_the_camera_is_seen_to_drift_and_is_corrected(outputs[0])
    pytest.importorskip("onnxruntime")
    assert main(predict) == 0
    exec(re.search(r"(?s)```py\n(.*?)```", page)[1], names := {})
    truth = np.load(next(Path("output/demo").glob("*/labels.npy")))
    rows = list(csv.DictReader(Path("predictions.csv").read_text().splitlines()))
    served = [int(row["class"]) for row in rows]
    exported = [names["classify"](f"output/demo/photos/{row['path']}") for row in rows]
    errors = [100 * np.mean(truth[: len(rows)] != classes) for classes in (exported, served)]
    assert errors[0] <= errors[1] + 1
    assert errors[0] < 8  # the unadapted model has about 11
