from importlib.util import find_spec

import pytest

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.config.build import is_as_tuned, reference_size, wants_source
from cuplot_plugin.sweep.study import STUDIES, read_study
from tests.support import ROOT

CLEAN = """\
base: cifar10_c/{method}.yaml
set:
  TEST:
    BATCH_SIZE: 8
grid:
  method: [tent, cuplot]
  OPTIM.LR: [0.001, 0.01]
seeds: [1, 2]
"""


def read(tmp_path, text, words=""):
    (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_study(tmp_path / "mine.yaml", words.split())


def points(study):
    keys = "MODEL.ADAPTATION", "OPTIM.LR", "RNG_SEED", "TEST.BATCH_SIZE"
    return [tuple(job.values[key] for key in keys) for job in study.jobs]


def test_a_study_is_its_bases_times_its_grid_times_its_seeds(tmp_path):
    assert points(read(tmp_path, CLEAN)) == [
        (method, rate, seed, 8)
        for method in ("tent", "cuplot")
        for rate in (0.001, 0.01)
        for seed in (1, 2)
    ]


def test_overrides_win_and_narrow_it(tmp_path):
    study = read(tmp_path, CLEAN, "method cuplot OPTIM.LR 1 TEST.BATCH_SIZE 4 slurm.time 9")
    assert points(study) == [("cuplot", 1, 1, 4), ("cuplot", 1, 2, 4)]
    assert study.slurm["time"] == 9


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3").replace("[1, 2]", "['1', '2']"),
        CLEAN.replace("seeds", "slurm:\nSeeds"),
        CLEAN.replace("[1, 2]", "1, 2"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "Did you mean 'seeds'"),
        ("OPTIM.LR", "OPTIM.RL", "line 7: .*Did you mean 'OPTIM.LR'"),
        ("tent,", "tnet,", "Did you mean 'cfgs/cifar10_c/tent.yaml'"),
        ("  method: [tent, cuplot]\n", "", r"has \{method\}"),
        ("[0.001, 0.01]", "[]", "has no values"),
        ("OPTIM.LR: [0.001, 0.01]", "RNG_SEED: 3", "both seeds and RNG_SEED"),
        ("OPTIM.LR: [0.001, 0.01]", "CORRUPTION.TYPE: [fog, snow]", "carries its state"),
        ("[1, 2]", str(list(range(2501))), "10,004 jobs"),
        ("seeds", "slurm: {partition: 'a; b'}\nseeds", "Give one word"),
        ("seeds", "slurm: {time: '04:00:00'}\nseeds", "in minutes"),
        ("  TEST:", "  <<:", "Write the keys out"),
        ("base: cifar10_c/{method}.yaml", "", "names no config"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, CLEAN.replace(old, new))


@pytest.mark.parametrize("path", sorted(STUDIES.rglob("*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_study_is_valid(path):
    jobs = read_study(path.relative_to(STUDIES), ["RNG_SEED", "1"]).jobs
    assert jobs
    for job in jobs:
        job.check(names=find_spec("robustbench") is not None)  # which has the names of its models


def test_the_leaderboard_study_has_each_rival_as_published_and_with_cuplots_recipe():
    jobs = {job.name: job.cfg for job in read_study("table06.yaml", ["RNG_SEED", "1"]).jobs}

    def recipe(name):
        cfg = jobs[f"cifar100_c/{name}"]
        layers, test = cfg.LAYERS, cfg.TEST
        return layers.FILTER_LR, layers.EARLY_LR, cfg.OPTIM.BETA, test.RESTORE, test.PREDICT

    for rival in ("roid", "eta", "deyo", "shot_im"):
        assert recipe(rival)[:4] == (0, 0, 0.9, False)
        assert recipe(f"{rival}_recipe") == recipe("cuplot")


@pytest.mark.parametrize("study", ["fair_resnet20.yaml", "fair_densenet100.yaml"])
def test_a_fair_study_gives_every_method_the_same_trials_add_ons_views_and_timing(study):
    protocols = {
        (
            cfg.TUNING.TRIALS if is_as_tuned(cfg) else None,
            bool(cfg.TEST.RESTORE and cfg.LAYERS.FILTER_LR and cfg.LAYERS.EARLY_LR),
            (cfg.MODEL.ADAPTATION == "dplot") != cfg.TEST.FLIP_AVERAGE,
            cfg.TEST.PREDICT,
            wants_source(cfg, name) or reference_size(cfg, name),
        )
        for job in read_study(study, []).jobs
        for cfg, name in [(job.cfg, job.cfg.MODEL.ADAPTATION)]
    }
    assert protocols == {(8 if "resnet20" in study else 0, True, True, "after", 0)}


def test_unadapted_adds_one_job_for_each_stream_whatever_the_method(tmp_path):
    text = CLEAN.replace("OPTIM.LR: [0.001, 0.01]", "TEST.BATCH_SIZE: [1, 8]") + "unadapted: true"
    own = f"MODEL.ADAPTATION {ROOT}/examples/margin.py:Margin MARGIN.GAMMA 2 OPTIM.LR 1"

    def unadapted(words):
        jobs = read(tmp_path, text, words).jobs
        return {job.key: job.cfg.RNG_SEED for job in jobs if job.cfg.MODEL.ADAPTATION == "source"}

    assert list(unadapted("method tent").values()) == [1, 2]
    assert unadapted(f"method tent {own}") == unadapted("method tent")


def test_a_tables_row_may_be_chosen_by_a_key_that_a_method_declares(tmp_path):
    grid = "grid: {CUPLOT.FLIP: [true, false]}\n"
    tables = "tables:\n  main:\n    rows: {A: {CUPLOT.FLIP: no}, B: 'true'}"
    study = read(tmp_path, f"base: cifar10_c/cuplot.yaml\n{grid}{tables}")
    assert study.tables[0].rows == {"A": [1], "B": [0]}
