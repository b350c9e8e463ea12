import json
from pathlib import Path

import pytest

from cuplot_plugin import Options, option
from cuplot_plugin.cli import main
from cuplot_plugin.config.build import is_as_tuned, method_keys
from cuplot_plugin.config.load import SHIPPED, load_config
from cuplot_plugin.core.registry import method_names
from cuplot_plugin.data.corruptions.registry import HELD_OUT
from cuplot_plugin.sweep import launch
from cuplot_plugin.sweep.search import _drawn, trials
from tests.support import write_arrays

COMMON = "MODEL.ARCH net.py:ten TEST.BATCH_SIZE 8 TEST.NUM_WORKERS 0 --out tuned --trials 3"


@pytest.fixture(autouse=True)
def _in_this_process(command, monkeypatch):
    def run_locally(folders, *_):
        """An untrained net errs alike at any rate, so a higher one is made to look better."""
        for folder in folders:
            assert main(["run", f"--cfg={folder}/config.yaml"]) == 0
            record = json.loads((folder / "results.json").read_text())
            record["mean_error"] = 50 - record["config"]["OPTIM"]["LR"]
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


@pytest.mark.parametrize("name", method_names())
def test_trials_differ_in_keys_that_the_method_reads(name):
    cfg = load_config("cifar10_c/source.yaml", ["MODEL.ADAPTATION", name])
    found = trials(cfg, 8, set())
    fewer = {"source": 1, "norm_test": 1, "cuplot_auto": 1, "neo": 4, "t3a": 5}
    assert len({repr(trial) for trial in found}) == fewer.get(name, 8)
    assert trials(cfg, 3, set()) == found[:3]
    for key, value in (item for trial in found for item in trial.items()):
        assert key in method_keys(name)
        assert method_keys(name)[key].parse(key, value) == value


def test_every_method_is_offered_the_same_layers_unless_they_are_held():
    def offered(name, held=()):
        found = trials(load_config(f"cifar10_c/{name}.yaml"), 8, set(held))
        return [(t.get("LAYERS.FILTER_LR"), t["LAYERS.EARLY_LR"]) for t in found]

    assert offered("roid") == offered("shot_im") == offered("cuplot")
    assert offered("roid")[:2] == [(0, 0), (0.5, 1e-3)]
    assert {rate for rate, _ in offered("roid", ["LAYERS.FILTER_LR"])} == {None}
    assert {*trials(load_config("pacs/tent.yaml"), 8, set())[-1]} == {"OPTIM.LR"}


def test_the_shipped_small_configs_had_one_budget_and_predict_alike():
    configs = [load_config(path) for path in (SHIPPED / "cifar100_c/small").glob("*.yaml")]
    assert {(cfg.TUNING.SELECTION, cfg.TEST.PREDICT) for cfg in configs} == {("held_out", "after")}
    assert all(set(cfg.TUNING.DOMAINS) == set(HELD_OUT) for cfg in configs)
    others = {cfg.MODEL.ADAPTATION: cfg.TUNING.TRIALS for cfg in configs if cfg.TUNING.TRIALS != 8}
    # The first three have no more settings. docs/results.md owns to the others.
    assert others == {"source": 1, "norm_test": 1, "t3a": 5, "dplot": 7, "roid": 14, "cuplot": 83}


@pytest.mark.parametrize(
    ("default", "search", "expected"),
    [
        (1.0, (0.1, 10), [0.1, 0.32, 1, 3.2]),
        (0.0, (0, 1), [0, 0.25, 0.5, 0.75]),
        (0.99, (0.99, 0.998), [0.99, 0.992, 0.994, 0.996]),
        (1, (1, 16), [1, 2, 4, 8]),
        (1, range(3, 7), [3, 4, 5, 6]),
    ],
)
def test_a_search_range_is_covered_evenly(default, search, expected):
    group = type("Own", (Options,), {"node": "A", "b": option(default, search=search)})
    spec = group.declared()["A.B"][1]
    assert [_drawn(spec, share) for share in (0, 0.25, 0.5, 0.75)] == expected


@pytest.mark.parametrize("folder", ["small", "small_vit"])
def test_a_shipped_tuned_config_is_labelled_as_tuned(folder):
    paths = (SHIPPED / "cifar100_c" / folder).glob("*.yaml")
    assert [path.name for path in paths if not is_as_tuned(load_config(path))] == []
