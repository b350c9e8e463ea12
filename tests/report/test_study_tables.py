"""A study's own tables, and the files that they give for a paper."""

import re
from pathlib import Path

import pytest
from PIL import Image

from cuplot_plugin.cli import main
from cuplot_plugin.sweep.study import read_study
from tests.report.records import lines_of, table_of
from tests.support import ROOT

STUDY = """
base: cifar10_c/{method}.yaml
set: {MODEL.ARCH: "net.py:ten", CORRUPTION.TYPE: [fog, snow], TEST.NUM_WORKERS: 0}
grid:
  - method: [source, tent, cuplot]
    TEST.KEEP_SAMPLES: 8
  - method: cuplot
    TEST.KEEP_SAMPLES: 8
    CURRICULUM.CRITERION: [random, entropy]
tables:
"""
TABLES = """
  main:
    rows: {"Ours & co": cuplot, Unadapted: {method: source}}
    features: Unadapted
  order:
    where: {method: cuplot}
    rows: {At random: {CURRICULUM.CRITERION: random}, By gradient: {}}
    reference: By gradient
    domains: false
    features: []
"""


@pytest.mark.usefixtures("command", "_jobs_in_this_process")
def test_a_study_chooses_orders_and_names_its_rows(capsys):
    Path("study.yaml").write_text(STUDY + TABLES)
    assert main(["sweep", "study.yaml"]) == 0
    paper = Path("output/study/paper")
    first, order = (lines_of((paper / f"{name}.tex").read_text()) for name in ("main", "order"))
    add_ons = " + restoration + filter + early convs"
    assert [line[0] for line in first] == ["Method", r"Ours \& co" + add_ons, "Unadapted"]
    assert (first[0][1:], order[0][1:]) == (["Fog", "Snow", "Mean"], ["Mean"])
    assert [line[0] for line in order[1:]] == ["At random" + add_ons, "By gradient" + add_ons]
    means = {row.label: row.record for row in table_of(paper.parent).table.rows}
    at_random = means[f"cuplot{add_ons} (CURRICULUM.CRITERION=random)"]
    assert f"{at_random['mean_error']:.2f}" in order[1][1]
    assert f"{means['source']['mean_error']:.2f}" in first[2][-1]
    assert len(lines_of((paper / "cifar10_c.tex").read_text())) == 6  # no row is lost
    drawn = [file.name for file in paper.glob("[mo]*-features-*.pdf")]
    assert drawn == ["main-features-unadapted.pdf"]
    page = (paper.parent / "report.html").read_text("utf-8")
    assert "Of 5 rows with features, 3 are drawn" in page
    assert page.count("<figure>") == len([*paper.glob("*.pdf")]) == len([*paper.glob("*.png")])
    assert Image.open(paper / "main-stream.png").width == 3.25 * 300
    assert b"/Type3" not in (paper / "main-stream.pdf").read_bytes()
    assert main(["report", "output", "--features", "tnet"]) == 2
    assert "Did you mean 'tent'" in capsys.readouterr().err


@pytest.mark.usefixtures("command")
@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ("main: {rows: {A: roid}}", "line 11: the row 'A' is no job"),
        ("main: {rows: {A: {OPTIM.LR: 1}}}", "is no job"),
        ("main: {rows: {A: tent, A: source}}", "A is there twice"),
        ("main: {row: {A: tent}}", "Did you mean 'rows'"),
        ("main:", "has no rows"),
        ("../main: {rows: {A: tent}}", "also names its files"),
        ("main: {rows: {Tent: tent}, reference: Tnet}", "Did you mean 'Tent'"),
        ("main: {rows: {A: tent}, domains: some}", "`domains` of the table main"),
    ],
)
def test_a_mistake_in_a_table_is_named_before_any_run(tables, message):
    Path("study.yaml").write_text(f"{STUDY}  {tables}")
    with pytest.raises(ValueError, match=message):
        read_study("study.yaml", [])


@pytest.mark.usefixtures("command")
def test_overrides_take_rows_away_and_never_rename_a_job():
    Path("study.yaml").write_text(STUDY + TABLES)
    assert read_study("study.yaml", ["method", "source"]).tables[0].rows == {
        "Ours & co": [],
        "Unadapted": [0],
    }
    assert not read_study("study.yaml", ["CURRICULUM.CRITERION=loss"]).tables[1].rows["At random"]
    with pytest.raises(ValueError, match="whose runs keep none"):
        read_study("study.yaml", ["TEST.KEEP_SAMPLES", "0"])


def test_the_example_page_names_only_what_its_study_writes():
    plans = read_study(ROOT / "examples" / "paper.yaml", []).tables
    page = (ROOT / "examples" / "paper.tex").read_text()
    assert re.findall(r"\\input\{\\results/(\w+)\}", page) == [plan.name for plan in plans[:3]]
