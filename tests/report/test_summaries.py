"""Other metrics, costs, methods by settings, and the files of a second report."""

from pathlib import Path

import pytest

from cuplot_plugin.cli import main
from cuplot_plugin.experiment.table_metric import Metric
from cuplot_plugin.report.harm import harm_maps
from cuplot_plugin.report.plots import plot_errors
from cuplot_plugin.report.rows import find_runs, tables_of
from cuplot_plugin.report.settings_table import settings_table
from cuplot_plugin.sweep.study import read_study
from tests.report.records import lines_of, table_of, write_record

METRICS = """
def accuracy_again(samples): return (samples["prediction"] == samples["label"]).mean()
accuracy_again.higher_is_better = True
def top5(samples): return samples["logits"].mean()
"""
STUDY = """
base: cifar10_c/{method}.yaml
set: {MODEL.ARCH: "net.py:ten", CORRUPTION.TYPE: fog, TEST.NUM_WORKERS: 0, TEST.BATCH_SIZE: 5}
grid: [method: [source, tent], {method: tent, TEST.BUDGET: 1.5}]
tables:
  ece: {metric: ece, rows: {Source: source, Tent: tent}}
  mine: {metric: "metrics.py:accuracy_again", rows: {Tent: tent}}
  cost: {columns: cost, rows: {Source: source, Tent: tent}}
  compute: {columns: settings, metric: nll, rows: {Tent: tent, Source: source}}
"""


@pytest.mark.usefixtures("command", "_jobs_in_this_process")
def test_a_study_has_tables_of_metrics_costs_and_budgets(capsys):
    Path("metrics.py").write_text(METRICS), Path("study.yaml").write_text(STUDY)
    assert main(["sweep", "study.yaml"]) == 0
    paper = Path("output/study/paper")
    source, tent, short = (run.record for run in find_runs([paper.parent]))
    tent, short = sorted([tent, short], key=lambda record: record["settings"]["TEST.BUDGET"])
    ece, mine, cost, compute = (
        lines_of((paper / f"{name}.tex").read_text()) for name in ("ece", "mine", "cost", "compute")
    )
    assert f"{source['metrics']['ece']:.2f}" in ece[1][-1]
    assert mine[1][-1] == f"{1 - tent['mean_error'] / 100:.3f}"
    assert [line[-3:] for line in cost] == [
        ["Trainable", "Forward", "Backward"],
        ["0", "1.0", "0.0"],
        ["28", "1.0", "1.0"],
    ]
    assert compute[0] == ["Method", "default", "budget 1.5"]
    assert (compute[1][2], compute[2][2]) == (f"{short['metrics']['nll']:.3f}", "--")
    assert (paper / "ece-reliability.pdf").exists()
    for metric, message in (("metrics.py:top5", "TEST.SAVE_LOGITS"), ("eec", "Did you mean 'ece'")):
        assert main(["report", "output", "--metric", metric]) == 2
        assert message in capsys.readouterr().err
    Path("study.yaml").write_text(STUDY.replace("columns: cost", "columns: costs"))
    with pytest.raises(ValueError, match="`columns` of the table cost"):
        read_study("study.yaml", [])


def test_an_old_record_shows_a_dash_and_a_second_report_leaves_only_its_own_files(tmp_path):
    write_record(tmp_path / "a", "tent", [30, 40])
    write_record(tmp_path / "b", "tent", [30], settings={"CORRUPTION.DATASET": "cifar10_c"})
    assert main(["report", str(tmp_path), "--metric", "ece"]) == 0
    (paper := tmp_path / "paper").joinpath("notes.tex").write_text("mine")
    assert main(["report", str(tmp_path / "a"), "--out", str(tmp_path), "--metric", "ece"]) == 0
    assert sorted(path.name for path in paper.glob("[!.]*")) == [
        "cifar100_c-cost.tex",
        "cifar100_c.tex",
        "notes.tex",
    ]
    assert lines_of((paper / "cifar100_c-cost.tex").read_text())[1][-3:] == ["--"] * 3
    assert (tmp_path / "tables.md").read_text("utf-8").count(" – |") == 3 + 4


def test_a_sweep_over_delta_names_its_columns_and_bold_compares_like_with_like(tmp_path):
    for delta, offset in ((0.1, 20), (1.0, 0)):
        settings = {"SETTING": "correlated", "TEST.DELTA_DIRICHLET": delta}
        for method, error, timing in (
            ("source", 60, "before"),
            ("roid", 35, "before"),
            ("tent", 30, "before"),
            ("cuplot", 10, "after"),
        ):
            write_record(tmp_path, method, [error + offset], settings=settings, predict=timing)
    (table,) = tables = tables_of(find_runs([tmp_path]))
    summary = settings_table(table.rows, "")
    assert summary.columns == ["δ = 0.1", "δ = 1"]
    assert [line[1:] for line in summary.lines][2:] == [
        ["tent", "50.00", "30.00"],
        ["cuplot", "30.00", "10.00"],
    ]
    assert summary.bold == {(2, 0), (2, 1)}  # CUPLOT alone predicts after its update.
    assert harm_maps(tables)[0].streams == ["δ = 0.1, batch 200", "δ = 1, batch 200"]
    assert len({line for line, _ in table_of(tmp_path).best}) == 2  # one for each δ


def test_the_curves_of_a_sweep_over_two_keys_are_named_by_the_other_key(tmp_path):
    for lr in (0.01, 0.1):
        for momentum in (0.9, 0.999):
            write_record(tmp_path, "ema", [30], settings={"OPTIM.LR": lr, "EMA.MOMENTUM": momentum})
    (plot,) = (plot for plot in plot_errors(table_of(tmp_path)) if plot.name == "OPTIM.LR")
    labels = [text.get_text() for text in plot.figure.legends[0].texts]
    assert labels == ["ema (momentum 0.9)", "ema (momentum 0.999)"]


def test_an_automatic_number_of_stages_is_not_plotted_as_no_stages(tmp_path):
    for stages in (0, 1, 3):
        write_record(tmp_path, "cuplot", [30], settings={"CURRICULUM.STAGES": stages})
    (plot,) = (plot for plot in plot_errors(table_of(tmp_path)) if plot.name == "CURRICULUM.STAGES")
    assert plot.figure.axes[0].get_xticks().tolist() == [1, 3]


def test_a_users_metric_may_have_the_name_of_ours():
    metric = Metric("accuracy", "accuracy", function=lambda samples: 7.0)
    assert (metric.is_error, metric.shown(7.0)) == (False, 7.0)
