import base64
import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cuplot_plugin.cli import main
from cuplot_plugin.report.leaderboard import BOARDS
from tests.report.records import write_record

PUBLISHED = BOARDS["cifar100_c"].source_errors


def write_runs(folder, source=PUBLISHED, seeds=range(1, 6), **changes):
    if source:
        write_record(folder, "source", source)
    for seed in seeds:
        write_record(folder, "cuplot", [27 + seed / 10] * 15, seed, **changes)


def test_runs_that_follow_the_protocol_give_an_official_bundle(tmp_path):
    write_runs(tmp_path)
    for _ in range(2):
        assert main(["submit", str(tmp_path)]) == 0
    (bundle,) = tmp_path.glob("submission-*")
    manifest = json.loads((bundle / "bundle.json").read_text())
    assert (manifest["official"], manifest["problems"]) == (True, [])
    assert (bundle / "benchmark.md").read_text().splitlines() == [
        "#### CIFAR100-C",
        "| Architecture | Source | CUPLOT |",
        "| --- | --- | --- |",
        "| ResNext-29 | 46.5 | 27.3&plusmn;0.16 |",
    ]
    assert "cfgs/cifar100_c/submitted_2_cifar100_c_cuplot.yaml" in (
        bundle / "cuplot.patch"
    ).read_text("utf-8")
    assert len(list(bundle.glob("records/*/results.json"))) == 6
    for name, digest in manifest["files"].items():
        assert hashlib.sha256((bundle / name).read_bytes()).hexdigest() == digest


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"seeds": [1, 2, 4]}, "seeds are missing: 3,5"),
        ({"seeds": range(1, 7)}, "not the protocol's: 6"),
        ({"data": {"official": False, "origin": "regenerated"}}, "The data is regenerated"),
        ({"settings": {"TEST.BATCH_SIZE": 128}}, "TEST.BATCH_SIZE is 128. Set it to 200"),
        ({"settings": {"SETTING": "reset_each_shift"}}, "Set it to continual"),
        ({"settings": {"MODEL.ARCH": "resnet50"}}, "MODEL.ARCH is resnet50"),
        ({"settings": {"MODEL.RESET_AFTER_NUM_UPDATES": 50}}, "UPDATES is 50. Set it to 0"),
        ({"settings": {"TEST.FLIP_AVERAGE": True}}, "TEST.FLIP_AVERAGE is"),
        ({"names": ["fog"] * 15}, "not the 15 corruptions"),
        ({"tuning": {"selection": "oracle"}}, "chosen on the test stream"),
        ({"model": {"sha256": "0"}}, "to vouch for them"),
        ({"source": None}, "to vouch for them"),
        ({"source": [60, *PUBLISHED[1:]]}, "gaussian_noise5 is 60.00, not 73.0"),
    ],
)
def test_a_broken_protocol_gives_at_most_an_unofficial_bundle(tmp_path, capsys, changes, problem):
    write_runs(tmp_path, **changes)
    assert main(["submit", str(tmp_path)]) == 2
    assert problem in capsys.readouterr().err
    assert not list(tmp_path.glob("submission*"))
    assert main(["submit", str(tmp_path), "--unofficial"]) == 0
    (bundle,) = tmp_path.glob("submission-unofficial-*")
    assert not json.loads((bundle / "bundle.json").read_text())["official"]
    for name in ("README.md", "benchmark.md"):
        assert "UNOFFICIAL" in (bundle / name).read_text()


def test_a_bundle_has_no_path_and_no_image_and_is_the_same_when_made_again(run, tmp_path):
    paths = f"DATA_DIR {tmp_path}/data MODEL.ARCH {tmp_path}/net.py:ten CKPT_DIR {tmp_path}/ckpt"
    _, folder, _ = run("cuplot", f"{paths} TEST.KEEP_SAMPLES 6")
    assert "images_first" in np.load(folder / "trace.npz")
    for _ in range(2):
        assert main(["submit", "output", "--unofficial"]) == 0
    (bundle,) = tmp_path.glob("output/submission-*")
    files = [path for path in bundle.rglob("*") if path.is_file()]
    assert [path.name for path in files if tmp_path.name.encode() in path.read_bytes()] == []
    (trace,) = map(np.load, bundle.rglob("trace.npz"))
    assert set(np.load(folder / "trace.npz")) - set(trace) == {"images_first", "images_last"}
    assert main(["report", str(bundle), "--out", "again"]) == 0


def test_a_bundles_script_repeats_its_run(run, tmp_path):
    record, folder, _ = run("cuplot", "OPTIM.LR 0.02 RNG_SEED 3")
    assert main(["submit", "output", "--unofficial"]) == 0
    (script,) = tmp_path.glob("output/submission-*/repeat.sh")
    words = ["DATA_DIR", tmp_path / "data", "MODEL.ARCH", tmp_path / "net.py:ten"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", script, *words], check=True, env=os.environ | {"PATH": path})
    repeated = json.loads((script.parent / "output" / folder.name / "results.json").read_text())
    assert repeated["domains"] == record["domains"]


@pytest.mark.parametrize(
    ("method", "settings", "repeatable"),
    [
        ("roid", {"TEST.PREDICT": "before"}, True),
        ("roid", {"TEST.PREDICT": "after"}, False),
        ("roid", {"LAYERS.FILTER_LR": 0.5}, False),
        ("cuplot", {"LAYERS.FILTER_LR": 0.5}, True),
        ("cuplot", {"CORRUPTION.JUNK": 0.3}, False),
        ("cuplot", {"CUPLOT.WEIGH": True}, False),
    ],
)
def test_no_host_command_is_given_that_would_run_something_else(
    tmp_path, method, settings, repeatable
):
    write_record(tmp_path, method, [30] * 15, settings=settings)
    assert main(["submit", str(tmp_path), "--unofficial"]) == 0
    readme = next(tmp_path.glob("submission-*/README.md")).read_text()
    assert ("python test_time.py" in readme) == repeatable
    assert (f"would lack {next(iter(settings))}" in readme) != repeatable


def test_extra_layers_are_named_wherever_their_row_appears(tmp_path, capsys):
    layers = {"LAYERS.FILTER_LR": 0.5, "LAYERS.EARLY_LR": 0.001}
    write_record(tmp_path, "tent", [30], settings=layers)
    write_record(tmp_path, "roid", [20], settings=dict.fromkeys(layers, 0.0))
    assert main(["report", str(tmp_path)]) == main(["submit", str(tmp_path), "--unofficial"]) == 0
    (bundle,) = tmp_path.glob("submission-*")
    files = [tmp_path / name for name in ("tables.md", "tables.csv", "report.html")]
    files += [tmp_path / "paper/cifar100_c.tex", bundle / "README.md", bundle / "benchmark.md"]
    texts = [capsys.readouterr().out, *(file.read_text("utf-8") for file in files)]
    plot = base64.b64decode(re.search(r'base64,([^"]*)"', texts[3])[1]).decode()
    for text in (*texts, plot):
        assert "tent + filter + early convs" in text.lower()
        assert "roid +" not in text.lower()
    assert [path.stem for path in sorted(bundle.glob("configs/*"))] == [
        "1_cifar100_c_roid",
        "2_cifar100_c_tent_filter_early_convs",
    ]


def test_rows_that_differ_in_their_checkpoints_are_named_without_their_paths(tmp_path):
    for name in ("first", "second"):
        path = write_record(tmp_path / "runs", "tent", [30], model={"weights_sha256": name})
        record = json.loads(path.read_text())
        record["config"]["MODEL"]["CKPT_PATH"] = f"/secret/{name}/best.pt"
        path.write_text(json.dumps(record))
    assert main(["submit", str(tmp_path / "runs"), "--out", str(tmp_path), "--unofficial"]) == 0
    (bundle,) = tmp_path.glob("submission-*")
    text = b"".join(path.read_bytes() for path in bundle.rglob("*") if path.is_file())
    assert b"secret" not in text
    assert b"best.pt (2)" in text
