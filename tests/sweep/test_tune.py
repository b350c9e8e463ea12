import json
import re
from pathlib import Path

import pytest

from cuplot_plugin.cli import main
from cuplot_plugin.config.build import is_as_tuned
from cuplot_plugin.config.load import SHIPPED, load_config
from cuplot_plugin.data.corruptions.registry import HELD_OUT
from cuplot_plugin.data.provenance import write_note
from cuplot_plugin.sweep import launch
from cuplot_plugin.sweep.tune import OtherTrialsWarning
from tests.support import write_arrays

COMMON = "MODEL.ARCH net.py:ten TEST.BATCH_SIZE 8 TEST.NUM_WORKERS 0 --out tuned --trials 3"
VALIDATION = "--on validation SOURCE.DIR source"


@pytest.fixture(autouse=True)
def _in_this_process(command, monkeypatch):
    def run_locally(folders, *_):
        """An untrained net errs alike at any rate, so a higher one is made to look better."""
        for folder in folders:
            assert main(["run", f"--cfg={folder}/config.yaml"]) == 0
            record = json.loads((folder / "results.json").read_text())
            settings = record["settings"]
            record["mean_error"] = 50 - settings["OPTIM.LR"] - settings["LAYERS.FILTER_LR"]
            (folder / "results.json").write_text(json.dumps(record))

    monkeypatch.setattr(launch, "run_locally", run_locally)


def tune(words):
    return main(f"tune {COMMON} {words}".split())


def tried(method):
    return [json.loads(p.read_text()) for p in Path("output/tuning").glob(f"{method}-*/res*.json")]


def test_each_method_gets_the_same_budget_and_sees_held_out_corruptions_only(run):
    write_arrays(Path("data/CIFAR-10-C"), [*HELD_OUT, "fog", "snow"])
    assert tune("--cfg cifar10_c/tent.yaml --cfg cifar10_c/cuplot.yaml CORRUPTION.NUM_EX 16") == 0
    for method in ("tent", "cuplot"):
        records, cfg = tried(method), load_config(f"tuned/{method}.yaml")
        assert [[d["name"] for d in r["domains"]] for r in records] == [list(HELD_OUT)] * 3
        errors = {r["config"]["OPTIM"]["LR"]: r["mean_error"] for r in records}
        assert errors[cfg.OPTIM.LR] == min(errors.values()) < max(errors.values())
        different = {json.dumps(r["settings"]) for r in records}
        assert (len(different), len(cfg.CORRUPTION.TYPE), cfg.CORRUPTION.NUM_EX) == (3, 15, -1)
    tuned = "--cfg tuned/tent.yaml"
    assert run("tent", tuned)[0]["tuning"] == {"selection": "held_out", "trials": 3}
    assert run("tent", f"{tuned} CORRUPTION.TYPE spatter")[0]["tuning"]["selection"] == "oracle"


@pytest.mark.filterwarnings("ignore::cuplot_plugin.sweep.tune.OtherTrialsWarning")
def test_the_test_stream_can_be_chosen_on_only_as_an_oracle(run, capsys):
    assert tune("--cfg cifar10_c/tent.yaml CORRUPTION.TYPE fog") == 2
    assert "fog is not held out" in capsys.readouterr().err
    assert tune("--cfg cifar10_c/tent.yaml CORRUPTION.TYPE fog --on oracle") == 0
    assert {record["tuning"]["selection"] for record in tried("tent")} == {"oracle"}
    assert tune("--cfg tuned/tent.yaml --on validation SOURCE.DIR source") == 0
    assert run("tent", "--cfg tuned/tent.yaml SAVE_DIR final")[0]["tuning"]["trials"] == 6
    assert main(["report", "final"]) == 0
    for name in ("tables.md", "paper/cifar10_c.tex", "tables.csv", "report.html"):
        assert "oracle" in Path("final", name).read_text()


def test_validation_tuning_needs_no_test_data():
    assert tune("--cfg cifar10_c/tent.yaml --on validation SOURCE.DIR source DATA_DIR none") == 0
    assert {(d["name"], d["samples"]) for r in tried("tent") for d in r["domains"]} == {
        ("source", 6)
    }
    assert load_config("tuned/tent.yaml").TUNING.DOMAINS == ["source"]


def test_a_users_config_is_never_overwritten(capsys):
    Path("tuned").mkdir()
    Path("tuned/tent.yaml").write_text("DESC: mine")
    assert tune("--cfg cifar10_c/tent.yaml") == 2
    assert "tuning did not write it" in capsys.readouterr().err


def test_a_dry_run_prints_the_trials_that_then_run_and_writes_nothing(capsys):
    before = set(Path().rglob("*"))
    assert tune("--cfg cifar10_c/tent.yaml --dry-run DATA_DIR absent") == 0
    printed = re.findall(r"tent trial \d: OPTIM.LR (.*)", capsys.readouterr().out)
    assert set(Path().rglob("*")) == before
    assert tune(f"--cfg cifar10_c/tent.yaml {VALIDATION}") == 0
    rates = sorted(record["settings"]["OPTIM.LR"] for record in tried("tent"))
    assert (len(rates), rates) == (3, sorted(map(float, printed)))


def test_only_a_dry_run_needs_no_folder(capsys):
    assert main(["tune", "--cfg=cifar10_c/tent.yaml", "--dry-run"]) == 0
    assert main(["tune", "--cfg=cifar10_c/tent.yaml"]) == 2
    assert "with --out" in capsys.readouterr().err


FROZEN = """
from pathlib import Path
import cuplot_plugin

class Frozen(cuplot_plugin.Method):
    def loss_calculation(self, stage):
        if any(p.requires_grad for p in self.model.parameters() if p.dim() == 4):
            Path("unfrozen").touch()
        return stage.logits[stage.admitted].logsumexp(1).mean()
"""


@pytest.mark.parametrize("flag", ["", "--recipe"])
def test_what_a_method_froze_learns_only_on_request(flag, capsys):
    write_arrays(Path("data/CIFAR-10-C"), ["spatter"])
    Path("frozen.py").write_text(FROZEN)
    words = "MODEL.ADAPTATION frozen.py:Frozen CORRUPTION.TYPE spatter CORRUPTION.NUM_EX 8"
    assert tune(f"--cfg cifar10_c/tent.yaml {words} {flag}") == 0
    assert Path("unfrozen").exists() == bool(flag)
    for text in (capsys.readouterr().out, Path("tuned/tent.yaml").read_text()):
        assert ("+ filter + early convs" in text) == bool(flag)


def test_the_trials_of_an_earlier_search_are_named_and_are_no_candidates(monkeypatch):
    words = f"--cfg cifar10_c/tent.yaml {VALIDATION}"
    with monkeypatch.context() as patch:  # Release 0.1.0 drew other trials, with a filter.
        earlier = [{"OPTIM.LR": 0.001}, {"OPTIM.LR": 9.0, "LAYERS.FILTER_LR": 0.5}]
        patch.setattr("cuplot_plugin.sweep.tune.draw_trials", lambda *_: earlier)
        assert tune(words) == 0
    with pytest.warns(OtherTrialsWarning, match=r"\(1 of them\)"):
        assert tune(words) == 0
    new, old = load_config("tuned/tent.yaml"), load_config("tuned/tent.yaml.earlier")
    assert (new.LAYERS.FILTER_LR, new.TUNING.TRIALS, old.OPTIM.LR) == (0, 3, 9)
    assert len(tried("tent")) == 4  # The config as it stands is in both searches, and ran once.


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--cfg digits_c/cuplot.yaml", "DATA_DIR output/demo CKPT_DIR output/demo"),
        ("--cfg digits_c/cuplot.yaml DATA_DIR old", "`cuplot demo` writes"),
        ("--cfg cifar10_c/tent.yaml DATA_DIR made", "Add them with `cuplot corrupt`"),
        ("--cfg folder/tent.yaml DATA_DIR source", "class folders in SOURCE.DIR"),
    ],
)
def test_data_that_cannot_be_tuned_on_is_refused_once_with_its_remedy(words, advice, capsys):
    write_arrays(Path("old/Digits-C"))
    write_note(write_arrays(Path("made/CIFAR-10-C")), {"origin": "regenerated", "files": {}})
    assert tune(words) == 2
    assert capsys.readouterr().err.count(advice) == 1
    assert not Path("output").exists()


def test_the_shipped_small_configs_had_one_budget_and_predict_alike():
    configs = [load_config(path) for path in (SHIPPED / "cifar100_c/small").glob("*.yaml")]
    assert {(cfg.TUNING.SELECTION, cfg.TEST.PREDICT) for cfg in configs} == {("held_out", "after")}
    assert all(set(cfg.TUNING.DOMAINS) == set(HELD_OUT) for cfg in configs)
    others = {cfg.MODEL.ADAPTATION: cfg.TUNING.TRIALS for cfg in configs if cfg.TUNING.TRIALS != 8}
    # The first three have no more settings. docs/results.md owns to the others.
    assert others == {"source": 1, "norm_test": 1, "t3a": 5, "dplot": 7, "roid": 14, "cuplot": 200}


@pytest.mark.parametrize(
    "folder", ["cifar100_c/small", "cifar100_c/small_vit", "cifar10_c/resnet20"]
)
def test_a_shipped_tuned_config_is_labelled_as_tuned(folder):
    paths = (SHIPPED / folder).glob("*.yaml")
    assert [path.name for path in paths if not is_as_tuned(load_config(path))] == []
