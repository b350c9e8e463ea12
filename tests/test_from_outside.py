"""A user's method, data set and model in every command; and results that follow their code."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from cuplot_plugin import adapt
from cuplot_plugin.base.registry import DATA_SETS, METHODS
from cuplot_plugin.base.user_code import forget_files
from cuplot_plugin.cli import main
from cuplot_plugin.config.load import load_config
from cuplot_plugin.experiment import record as records
from cuplot_plugin.report.rows import find_runs, tables_of
from tests.support import ROOT, tiny_net

MINE = """\
import cuplot_plugin
from helpers.losses import sign

class Mine(cuplot_plugin.Method, defaults={"lr": 0.05}):
    class Options(cuplot_plugin.Options):
        weight: float = cuplot_plugin.option(1.0, "", search=(0.1, 10))

    def loss_calculation(self, stage):
        return sign * self.options.weight * stage.logits[stage.admitted].softmax(1).amax(1).mean()
"""
STUDY = """\
base: cifar10_c/tent.yaml
set: {MODEL.ARCH: "net.py:ten", CORRUPTION.TYPE: fog, TEST.BATCH_SIZE: 8, TEST.NUM_WORKERS: 0}
grid: {MODEL.ADAPTATION: [source, "mine.py:Mine"]}
seeds: [1, 2]
"""
USE = "MODEL.ADAPTATION mine.py:Mine"


@pytest.fixture(autouse=True)
def _mine(command, monkeypatch):
    for catalogue in (METHODS, DATA_SETS):
        monkeypatch.setattr(catalogue, "_classes", {})
    forget_files()
    Path("helpers").mkdir()
    Path("helpers/losses.py").write_text("sign = -1")
    Path("mine.py").write_text(MINE)
    Path("study.yaml").write_text(STUDY)


@pytest.fixture
def cuplot(capsys):
    def cuplot(words, status=0):
        assert main(words.split()) == status, capsys.readouterr()
        return "".join(capsys.readouterr())

    return cuplot


def labels(folder):
    return sorted(row.label for table in tables_of(find_runs([Path(folder)])) for row in table.rows)


def repeat(bundle, *words):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        ["sh", bundle / "repeat.sh", *words], check=True, env=os.environ | {"PATH": path}
    )
    return [run.record for run in find_runs([bundle / "output"])]


@pytest.mark.usefixtures("_jobs_in_this_process")
def test_the_examples_go_through_tune_sweep_report_and_submit(cuplot, tmp_path):
    shutil.copytree(ROOT / "examples", "examples")
    cuplot("sweep examples/study.yaml TRAIN.STEPS 40")
    assert labels("output/study") == ["margin", "margin_curriculum", "source", "tent"]
    assert "margin_curriculum" in Path("output/study/report.html").read_text("utf-8")

    cuplot("tune --cfg examples/margin.yaml --out tuned --trials 4 WORN_DIGITS.AMOUNT 0.5")
    trials = [run.record for run in find_runs([Path("output/tuning")])]
    assert {domain["name"] for trial in trials for domain in trial["domains"]} == {"dim"}
    gammas = {trial["settings"]["MARGIN.GAMMA"] for trial in trials}
    assert (len(gammas), 0.1 <= min(gammas) < 1 < max(gammas) <= 10) == (4, True)
    cuplot("run --cfg tuned/margin.yaml SAVE_DIR final")
    assert "held-out corruptions, 4 trials" in cuplot("report final")

    assert "It holds your code" in cuplot("submit final --unofficial")
    (run,), (bundle,) = find_runs([Path("final")]), tmp_path.glob("final/submission-*")
    shutil.rmtree("examples")
    (again,) = repeat(bundle, "MODEL.CKPT_PATH", tmp_path / "ckpt" / "worn_digits.safetensors")
    for field in ("method", "domains", "tuning", "code", "settings"):
        assert again[field] == run.record[field]
    (run.path.parent / "code" / "method" / "margin.py").write_text("# edited")
    assert "is not the code that ran" in cuplot("submit final --unofficial", 2)


@pytest.mark.usefixtures("_jobs_in_this_process")
@pytest.mark.filterwarnings("ignore:An update was skipped")  # which shows that the edit ran
@pytest.mark.parametrize("edited", ["mine.py", "helpers/losses.py"])
@pytest.mark.exhaustive
def test_an_edit_gives_new_runs_and_a_row_of_their_own(cuplot, edited):
    assert "0 finished, 4 to run" in cuplot("sweep study.yaml")
    assert "4 finished, 0 to run" in cuplot("sweep study.yaml")
    text = Path(edited).read_text()
    Path(edited).write_text(text.replace("= -1", "= 1e99").replace("sign * ", "1e99 * "))
    assert "1 finished, 1 to run" in cuplot("sweep study.yaml RNG_SEED 1")
    old, new, _ = labels("output")
    assert (old != new, old[:11], new[:11]) == (True, "mine (code ", "mine (code ")
    first, second = [
        run for run in find_runs([Path("output")]) if run.path.match("mine-*seed1-*/*")
    ]
    assert {first.record["skipped_updates"], second.record["skipped_updates"]} == {0, 3}


@pytest.mark.usefixtures("_jobs_in_this_process")
def test_a_sweep_can_be_run_again(cuplot):
    cuplot("sweep study.yaml RNG_SEED 1")
    assert "0 finished, 2 to run" in cuplot("sweep study.yaml RNG_SEED 1 --rerun")
    assert len(find_runs([Path("output")])) == 2


def test_a_models_imports_are_part_of_its_run(run):
    Path("model.py").write_text(
        "from net import ten\ndef make():\n from layers import wrap\n return wrap(ten())"
    )
    Path("layers.py").write_text("def wrap(net): return net")
    words = "MODEL.ARCH model.py:make"
    before, folder, _ = run("source", words)
    assert run("source", words)[1] == folder
    Path("layers.py").write_text(
        "import torch\ndef wrap(net): return net.append(torch.nn.Threshold(1e9, torch.nan))"
    )
    os.utime("layers.py", (0, 0))  # as when an older file is moved into its place
    after, other, _ = run("source", words)
    assert (other != folder, after["model"] == before["model"]) == (True, True)
    assert [record["domains"][0]["non_finite"] for record in (before, after)] == [0, 20]
    assert len(set(labels("output"))) == 2


def test_a_revision_renames_only_the_runs_that_it_changes(run, monkeypatch):
    assert run("tent", "OPTIM.STEPS 2 LAYERS.FILTER_LR 0.1")[0]["code"]["revision"] == 2
    record, folder, _ = run("tent", "OPTIM.STEPS 2")
    assert record["code"]["revision"] == 1
    tent = METHODS.shipped["tent"]
    monkeypatch.setattr(tent, "_traits", replace(tent._traits, revision=2))
    assert run("tent", "OPTIM.STEPS 2")[1] != folder


@pytest.mark.parametrize(
    ("words", "selection"),
    [
        ("RNG_SEED 2 MIXED_PRECISION false OPTIM.BETA 0", "held_out"),
        ("OPTIM.LR 0.5", "none"),
        ("MODEL.ADAPTATION tent", "none"),
        ("OPTIM.LR 0.5 CORRUPTION.TYPE fog TUNING.DOMAINS fog", "oracle"),
        ("OPTIM.LR 0.5 TUNING.SELECTION validation", "validation"),
    ],
)
def test_a_tuned_config_is_tuned_only_as_it_stands(run, words, selection):
    small = "--cfg cifar100_c/small/shot_im.yaml CORRUPTION.DATASET cifar10_c MODEL.CKPT_PATH="
    record = run("tent", f"{small} {words}")[0]
    assert record["tuning"] == {"selection": selection, "trials": 8 * (selection != "none")}


@pytest.mark.usefixtures("_jobs_in_this_process")
def test_an_edit_of_a_tuned_file_or_another_method_ends_its_label(cuplot, command, run):
    cuplot(
        " ".join(
            [
                "tune",
                "--out=t",
                "--trials=1",
                *command("tent", f"{USE} CORRUPTION.TYPE fog")[:-2],
                "--on=validation",
                "SOURCE.DIR=source",
            ]
        )
    )
    assert run("tent", "--cfg t/tent.yaml")[0]["tuning"]["selection"] == "validation"
    with pytest.warns(UserWarning, match=r"tent does not use MINE\.WEIGHT"):
        assert run("tent", "--cfg t/tent.yaml MODEL.ADAPTATION tent")[0]["tuning"]["trials"] == 0
    Path("other.py").write_text(MINE.replace("sign *", "-100 *"))
    words = "--cfg t/tent.yaml MODEL.ADAPTATION other.py:Mine"
    assert run("tent", words)[0]["tuning"]["selection"] == "none"
    values = yaml.safe_load(Path("t/tent.yaml").read_text())
    Path("t/tent.yaml").write_text(yaml.safe_dump(values | {"MINE": {"WEIGHT": 7}}))
    assert run("tent", "--cfg t/tent.yaml")[0]["tuning"]["selection"] == "none"


def test_options_are_config_keys_in_any_order_and_defaults_apply(cuplot, command):
    Path("mine.yaml").write_text("MINE: {WEIGHT: 2}\n_BASE_: cifar10_c/tent.yaml")
    cfg = load_config("mine.yaml", ["MODEL.ADAPTATION", "mine.py:Mine_curriculum"])
    assert (cfg.MINE.WEIGHT, cfg.OPTIM.LR) == (2.0, 0.05)
    cuplot(" ".join(["predict", "source", "--out=a.csv", *command("tent", f"MINE.WEIGHT 3 {USE}")]))
    assert len(Path("a.csv").read_text().splitlines()) == 31


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{USE} MINE.WIEGHT 1", "Did you mean 'MINE.WEIGHT'"),
        (f"{USE} MINE.WEIGHT much", "Give a number"),
        ("MINE.WEIGHT 1", "Unknown config key"),
        ("MODEL.ADAPTATION mine.py", "names no method"),
        ("MODEL.ADAPTATION mine.py:Mein", "Did you mean 'Mine'"),
        ("MODEL.ADAPTATION mien.py:Mine", "There is no file"),
        ("MODEL.ADAPTATION net.py:ten", "'ten' is no method"),
        ("MODEL.ADAPTATION bad.py:Mine", "ZeroDivisionError: division by zero, at bad.py:2"),
        ("MODEL.ADAPTATION late.py:Mine", "'sing' is not defined, at late.py:9"),
        ("CORRUPTION.DATASET mine.py:Mine", "'Mine' is no data set"),
    ],
)
def test_a_mistake_is_named(cuplot, command, words, message):
    Path("bad.py").write_text("\n1 / 0")
    Path("late.py").write_text(MINE.replace("sign *", "sing *"))
    assert message in cuplot(" ".join(["run", *command("tent", words)]), 2)


@pytest.mark.parametrize(
    ("member", "name", "is_hooked"),
    [
        ("TentCurriculum", "own_tent_curriculum", False),
        ("Hooked", "mine_curriculum", True),
        ("Mine_curriculum", "mine_curriculum", True),
    ],
)
def test_a_bundle_hooks_only_what_was_hooked(run, cuplot, monkeypatch, member, name, is_hooked):
    more = "class TentCurriculum(Mine): pass\nHooked = cuplot_plugin.with_curriculum(Mine)"
    Path("mine.py").write_text(MINE + more)
    record = run("tent", f"MODEL.ADAPTATION mine.py:{member}")[0]
    assert (record["method"], "CURRICULUM.STAGES" in record["settings"]) == (name, is_hooked)
    cuplot("submit output --unofficial")
    monkeypatch.chdir(next(Path().glob("output/submission-*")))
    assert records.settings_of(load_config(next(Path().glob("configs/*")))) == record["settings"]


def test_a_copy_of_one_of_ours_has_its_own_limits_and_keeps_its_registered_name():
    text = (ROOT / "cuplot_plugin/methods/pl.py").read_text("utf-8").replace("most=1", "most=5")
    for version in "ab":
        Path(f"{version}.py").write_text(text.replace('method("pl")', 'method("ours")'))
    words = [["MODEL.ADAPTATION", f"{v}.py:PseudoLabel", "PL.THRESHOLD", "2"] for v in "ab"]
    cfgs = [load_config("cifar10_c/pl.yaml", overrides) for overrides in words]
    assert [records.settings_of(cfg)["MODEL.ADAPTATION"] for cfg in cfgs] == ["ours"] * 2


def test_adapt_takes_a_file_as_it_is_now():
    for weight in (1.0, 2.0):
        Path("mine.py").write_text(MINE.replace("option(1.0", f"option({weight}"))
        assert adapt(tiny_net(), "mine.py:Mine").options.weight == weight


def test_a_late_import_that_would_get_another_folders_module_is_refused(cuplot, command):
    shutil.copytree("helpers", "other/helpers")
    Path("other/net.py").write_text("def ten():\n import helpers.losses")
    assert "Rename one" in cuplot(
        " ".join(["run", *command("tent", f"{USE} MODEL.ARCH other/net.py:ten")]), 2
    )


def test_two_folders_with_modules_of_one_name_stay_apart(run):
    for folder, sign in (("a", -1), ("b", 1)):
        shutil.copytree("helpers", f"{folder}/helpers")
        Path(folder, "helpers/losses.py").write_text(f"sign = {sign}")
        Path(folder, "tent.py").write_text(MINE.replace("Mine", "Tent"))
    classes = [METHODS.find(f"{folder}/tent.py:Tent") for folder in "ab"]
    assert [kind.loss_calculation.__globals__["sign"] for kind in classes] == [-1, 1]
    assert run("tent", "MODEL.ADAPTATION a/tent.py:Tent")[0]["method"] == "own_tent"


def test_an_installed_package_offers_names_and_its_bundle_needs_no_package(
    run, cuplot, monkeypatch, tmp_path
):
    site = tmp_path / "site-packages"
    for name, text in {
        "lab-1.dist-info/METADATA": "Name: lab\nVersion: 1",
        "lab-1.dist-info/entry_points.txt": "[cuplot_plugin.methods]\nlabs = lab.mine:Mine",
        "lab/__init__.py": "",
        "lab/losses.py": "sign = -1",
        "lab/mine.py": MINE.replace("helpers.losses", ".losses"),
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    monkeypatch.syspath_prepend(site)
    monkeypatch.delitem(vars(METHODS), "_entry_points")
    record = run("tent", "MODEL.ADAPTATION labs_curriculum MINE.WEIGHT 2 OPTIM.LR 1e-3")[0]
    assert set(record["code"]["method"]["sha256"]) == {
        "lab/__init__.py",
        "lab/losses.py",
        "lab/mine.py",
    }
    cuplot("submit output --unofficial")
    (again,) = repeat(next(tmp_path.glob("output/submission-*")), "DATA_DIR", tmp_path / "data")
    assert (again["settings"], again["domains"]) == (record["settings"], record["domains"])


@pytest.mark.exhaustive
def test_a_name_that_a_script_registers_reaches_the_jobs_processes():
    sweep = "['sweep', 'study.yaml', 'MODEL.ADAPTATION', 'ours', 'RNG_SEED', '1']"
    Path("script.py").write_text(
        MINE + "if __name__ == '__main__':\n from cuplot_plugin.cli import main\n"
        f" cuplot_plugin.register_method('ours')(Mine)\n raise SystemExit(main({sweep}))"
    )
    subprocess.run([sys.executable, "script.py"], check=True)
    assert labels("output") == ["ours"]
