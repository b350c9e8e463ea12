"""What goes into a paper: a study's own tables, LaTeX fragments and figure files."""

import re
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

from cuplot_plugin.cli import main
from cuplot_plugin.report import rows
from cuplot_plugin.report.latex import to_latex
from cuplot_plugin.report.names import short_columns
from cuplot_plugin.sweep.study import read_study
from tests.report.records import write_record
from tests.report.test_report import AWKWARD, table_of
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


def lines_of(latex):
    lines = [line.removesuffix(r"\\") for line in latex.splitlines() if line.endswith(r"\\")]
    return [[cell.strip() for cell in line.split(" & ")] for line in lines]


@pytest.mark.usefixtures("command", "_jobs_in_this_process")
def test_a_study_chooses_orders_and_names_its_rows(capsys):
    Path("study.yaml").write_text(STUDY + TABLES)
    assert main(["sweep", "study.yaml"]) == 0
    paper = Path("output/study/paper")
    first, order = (lines_of((paper / f"{name}.tex").read_text()) for name in ("main", "order"))
    assert [line[0] for line in first] == ["Method", r"Ours \& co", "Unadapted"]
    assert (first[0][1:], order[0][1:]) == (["Fog", "Snow", "Mean"], ["Mean"])
    assert [line[0] for line in order[1:]] == ["At random", "By gradient"]
    means = {row.label: row.record for row in table_of(paper.parent).table.rows}
    assert f"{means['cuplot (CURRICULUM.CRITERION=random)']['mean_error']:.2f}" in order[1][1]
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


def test_a_fragment_has_the_fields_names_and_hides_nothing(tmp_path):
    for seed, more in ((1, 0), (2, 2)):
        write_record(tmp_path, "cuplot", [10 + more] * 6, seed, predict="after")
        for rate in (0.1, 0.2):
            fields = {"settings": {"OPTIM.LR": rate}, "tuning": {"selection": "oracle"}}
            errors = [20 + 2 * more + at for at in range(6 if rate == 0.1 else 5)]
            write_record(tmp_path, "shot_im", errors, seed, predict="before", **fields)
    latex = to_latex(table_of(tmp_path))
    header, rival, partial, ours = lines_of(latex)
    assert " ".join(header[:8]) == "Method Predicts Gauss. Shot Impul. Defoc. Glass Motion"
    assert header[8:] == ["Mean", r"$\Delta$", "$p$"]
    assert rival[:3] == ["SHOT-IM (lr 0.1) {[}oracle{]}", "before", "22.0"]
    assert rival[-2:] == [r"$+13.50${\scriptsize$\pm$1.00}", "0.031"]
    assert (partial[7:9], ours[2]) == (["--", "--"], r"\textbf{11.0}")
    assert "% The rows differ in prediction timing" in latex
    assert "documentclass" not in latex


def test_columns_name_a_severity_only_among_several():
    assert short_columns(["fog5", "fog5 (2)", "my_fog5"]) == ["Fog", "Fog (2)", "my_fog5"]
    assert short_columns(["fog1", "fog5", "clean"]) == ["Fog 1", "Fog 5", "Clean"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_fragment_with_awkward_names_compiles_with_booktabs_alone(tmp_path):
    names = [AWKWARD, '[a] -- "þ"']
    write_record(tmp_path, AWKWARD, [10, 20], names=names)
    for start in range(0, 256, 16):  # These rows have every character of Latin-1.
        write_record(tmp_path, "".join(map(chr, range(start, start + 16))), [10, 20], names=names)
    write_record(tmp_path, "[b]", [10, 20], names=names)
    (tmp_path / "table.tex").write_text(to_latex(table_of(tmp_path)), "utf-8")
    page = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    (tmp_path / "page.tex").write_text(page)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stdout[-1000:]


def test_too_few_domains_are_no_tie_and_the_unadapted_model_has_no_collapse(tmp_path):
    domains = [
        {"name": name, "severity": 5, "samples": 100, "errors": 90, "collapsed": True}
        for name in ("gaussian_noise", "shot_noise")
    ]
    for method in ("source", "tent"):
        write_record(tmp_path, method, [90, 90], domains=domains)
    write_record(tmp_path, "cuplot", [10, 20])
    table = table_of(tmp_path)
    assert table.header[-1] == "Mean"
    assert table.notes[-2:] == [
        "Predictions collapsed to a few classes in row 2.",
        "There are too few domains for Wilcoxon's test, which needs 6.",
    ]


@pytest.mark.parametrize("varied", ["settings", "model"])
def test_the_work_of_grouping_grows_as_the_rows_do(tmp_path, varied):
    """Counted, not timed: each comparison of two rows reads their settings."""

    def readings(count):
        for number in range(count):
            values = {"settings": {"OPTIM.LR": number}, "model": {"sha256": str(number)}}
            write_record(tmp_path / str(count), "cuplot", [number], **{varied: values[varied]})
        counter = mock.Mock(side_effect=rows.Run.settings.func)
        with mock.patch.object(rows.Run, "settings", property(counter)):
            assert len(table_of(tmp_path / str(count)).lines) == count
        return counter.call_count

    assert readings(40) <= 4.2 * readings(10)


def test_the_example_page_names_only_what_its_study_writes():
    plans = read_study(ROOT / "examples" / "paper.yaml", []).tables
    page = (ROOT / "examples" / "paper.tex").read_text()
    assert re.findall(r"\\input\{\\results/(\w+)\}", page) == [plan.name for plan in plans]
