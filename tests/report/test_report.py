import base64
import csv
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

from cuplot_plugin.cli import main
from cuplot_plugin.report.rendered_table import RenderedTable
from cuplot_plugin.report.rows import find_runs, tables_of
from cuplot_plugin.report.statistics import signed_rank_test
from cuplot_plugin.storage.results import TRACE
from tests.report.records import write_record
from tests.support import noise, write_classes

# Accuracies from the paper's Table 18.
CUPLOT = "59.24 61.58 57.11 65.92 58.41 66.49 66.52 50.46 69.56 61.12 52.57 47.82 62.93 64.43 57.53"
BN = "55.63 58.14 54.38 64.50 55.53 63.92 65.13 43.27 67.74 58.67 48.19 42.50 56.30 62.56 53.77"
AWKWARD = r"=1+1 <script>a</script> | $x_^2$ \input{none} & 50% #é日"


def table_of(folder, reference=None):
    (table,) = tables_of(find_runs([folder]))
    return RenderedTable(table, reference=reference)


def test_table_18_gives_the_papers_p_value(tmp_path):
    for method, accuracies in (("cuplot", CUPLOT), ("norm_test", BN)):
        write_record(tmp_path, method, [100 - float(value) for value in accuracies.split()])
    assert table_of(tmp_path).lines[0][-1] == "win [6.1e-05]"


def test_signed_ranks_on_small_cases():
    assert signed_rank_test([1, 2, 3, 4, 5, 6], [0] * 6) == ("loss", pytest.approx(2 / 2**6))
    assert signed_rank_test([0] * 5, [1, 2, 3, 4, 5]) == (
        "too few domains",
        pytest.approx(2 / 2**5),
    )
    assert signed_rank_test([1, 2] * 3, [1, 2] * 3) == ("tie", 1)
    assert signed_rank_test([0] * 6, [1, -2, 3, -4, 5, -6])[0] == "tie"


def test_seeds_are_averaged_and_a_missing_cell_is_shown(tmp_path):
    reset = {"SETTING": "reset_each_shift"}
    write_record(tmp_path, "cuplot", [10, 30], settings=reset)
    copied = write_record(tmp_path, "cuplot", [20, 30], seed=2, settings=reset)
    shutil.copytree(copied.parent, tmp_path / "copy")
    write_record(tmp_path, "tent", [12], settings=reset)
    table = table_of(tmp_path)
    assert [line[4:] for line in table.lines] == [
        ["1", "12.00", "missing", "12.00 (1 domains)"],
        ["2", "15.00 ± 7.07", "30.00 ± 0.00", "22.50 ± 3.54"],
    ]
    assert table.best == {(0, 5), (1, 6), (1, 7)}  # a partial mean is never the best


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"settings": {"TEST.BATCH_SIZE": 64}}, "TEST.BATCH_SIZE: 200 in row 1; 64 in row 2"),
        ({"settings": {"MIXED_PRECISION": True}}, "MIXED_PRECISION"),
        ({"settings": {"LAYERS.FILTER_LR": 0.7}}, "the input filter's learning rate (LAYERS."),
        ({"settings": {"LAYERS.EARLY_LR": 0.7}}, "the early layers' learning rate (LAYERS."),
        ({"settings": {"OPTIM.BETA": 0.7}}, "Adam's momentum (OPTIM.BETA): "),
        ({"model": {"sha256": "0"}}, "weights"),
        ({"model": {"mean": [0.5]}}, "preprocessing"),
        ({"data": {"sha256": {"fog.npy": "0"}}}, "data:"),
        ({"data": {"origin": "regenerated"}}, "data origin"),
        ({"names": ["shot_noise", "gaussian_noise"]}, "the order of domains"),
        ({"predict": "before"}, "prediction timing"),
        ({"used_source_data": True}, "use of source data"),
        ({"tuning": {"selection": "held_out", "trials": 8}}, "tuning"),
        ({"seed": 2}, "seeds"),
    ],
)
def test_a_difference_in_protocol_is_named(tmp_path, change, named):
    write_record(tmp_path, "deyo", [10, 20])
    write_record(tmp_path, "tent", [10, 20], **change)
    (note,) = [note for note in table_of(tmp_path).notes if "rows differ" in note]
    assert note.startswith(f"The rows differ in {named}")


@pytest.mark.parametrize(
    "change",
    [{"model": {"sha256": "0"}}, {"settings": {"OPTIM.LR": 1}}, {"used_source_data": True}],
)
def test_runs_that_differ_in_more_than_the_seed_are_never_averaged(tmp_path, change):
    write_record(tmp_path, "tent", [10, 20])
    write_record(tmp_path, "tent", [30, 40], seed=2, **change)
    assert sorted(line[-1] for line in table_of(tmp_path).lines) == ["15.00", "35.00"]


def test_samples_of_two_folders_are_never_averaged_and_are_named(run, tmp_path):
    words = "CORRUPTION.DATASET folder CORRUPTION.TYPE images CORRUPTION.NUM_EX 8"
    write_classes(tmp_path / "other", noise(30, seed=1), [n % 10 for n in range(30)])
    for seed, folder in enumerate(("source", "other", "other")):
        run("source", f"{words} DATA_DIR {folder} RNG_SEED {seed}")
    assert {line[1]: line[4] for line in table_of(tmp_path / "output").lines} == {
        "source (DATA_DIR=source)": "1",
        "source (DATA_DIR=other)": "2",
    }


def test_each_target_of_a_left_out_domain_joins_one_row(tmp_path):
    for name, error in (("photo", 1000), ("sketch", 3000)):
        domain = {"name": name, "severity": 0, "samples": 10_000, "errors": error}
        settings = {"SETTING": "reset_each_shift"}
        write_record(
            tmp_path, "tent", [0], settings=settings, domains=[domain], model={"sha256": name}
        )
    assert [line[5:] for line in table_of(tmp_path).lines] == [["10.00", "30.00", "20.00"]]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    for rate in (0.1, 0.01):
        fields = {"settings": {"OPTIM.LR": rate}, "config": {"DESC": AWKWARD}}
        write_record(folder, "cuplot", [10, 20 + rate], names=[AWKWARD, "b\nc"], **fields)
    assert main(["report", str(folder)]) == 0
    return folder


def test_users_names_stay_text(awkward):
    page = (awkward / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;a" in page
    assert "Sensitivity to OPTIM.LR" in page
    (first, *_) = map(base64.b64decode, re.findall(r'base64,([^"]*)"', page))
    assert "=1+1 <script>a" in "".join(ElementTree.fromstring(first).itertext())
    with (awkward / "tables.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["domain"] for row in rows[:3]] == [f"'{AWKWARD}5", r"b\nc5", "mean of 2"]
    assert float(rows[1]["error"]) == pytest.approx(20.01)
    lines = [
        line for line in (awkward / "tables.md").read_text("utf-8").splitlines() if "|" in line
    ]
    assert {len(re.split(r"(?<!\\)\|", line)) for line in lines if line[0] == "|"} == {10}
    assert r"\input" not in (awkward / "paper" / "cifar100_c.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-20], "is damaged"),
        (lambda text: text.replace('"errors": 1000', '"errors": 20000'), "impossible counts"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "Upgrade"),
    ],
)
def test_a_bad_record_is_named_and_never_left_out(tmp_path, capsys, spoil, message):
    write_record(tmp_path, "tent", [20])
    path = write_record(tmp_path, "cuplot", [10])
    path.write_text(spoil(path.read_text()))
    assert main(["report", str(tmp_path)]) == 2
    assert re.search(f"{path} .*{message}", capsys.readouterr().err)


def test_differences_are_paired_by_seed(tmp_path):
    for seed, (ours, theirs) in enumerate([(10, 11), (30, 33), (50, None)], start=1):
        write_record(tmp_path, "cuplot", [ours], seed)
        if theirs:
            write_record(tmp_path, "tent", [theirs], seed)
    table = table_of(tmp_path)
    assert (table.header[-1], table.lines[0][-1]) == ("Difference", "+2.00 ± 1.00")
    assert main(["report", str(tmp_path), "--accuracy"]) == 0
    assert "-2.00 ± 1.00" in (tmp_path / "tables.md").read_text()
    line = list(csv.DictReader((tmp_path / "tables.csv").read_text("utf-8-sig").splitlines()))[1]
    assert (float(line["difference"]), float(line["standard_error"])) == pytest.approx((-2, 1))


def test_a_record_from_before_a_key_existed_joins_its_row(tmp_path):
    write_record(tmp_path, "cuplot", [10])
    write_record(tmp_path, "cuplot", [20], seed=2, settings={"LAYERS.FILTER_LR": 0.0})
    assert [line[4] for line in table_of(tmp_path).lines] == ["2"]


def test_junk_is_not_scored_and_gets_a_table_of_its_own(run, capsys):
    stream = "CORRUPTION.CLASSES 5 CORRUPTION.JUNK 0.8 TEST.BATCH_SIZE 1 TEST.KEEP_SAMPLES 8"
    record = run("source", f"{stream} PRINT_EVERY 1")[0]
    assert [domain["samples"] for domain in record["domains"]] == [2, 2]
    assert main(["report", "output"]) == 0
    assert "cifar10_c, 5 classes, 80% junk" in capsys.readouterr().out


def test_the_reference_is_the_row_that_the_ablations_vary(tmp_path):
    full = {"LAYERS.FILTER_LR": 0.5, "CURRICULUM.CRITERION": "gradient"}
    for error, change in enumerate(
        [{}, {"LAYERS.FILTER_LR": 0}, {"CURRICULUM.CRITERION": "entropy"}]
    ):
        write_record(tmp_path, "cuplot", [error], settings=full | change)
    assert table_of(tmp_path).reference.record["mean_error"] == 0
    table = table_of(tmp_path, reference="2")
    assert table.reference is table.table.rows[1]


def test_seeds_that_draw_other_classes_share_a_row(tmp_path):
    for seed in (1, 2):
        data = {"images_sha256": {"fog": str(seed)}}
        write_record(tmp_path, "tent", [10], seed, settings={"CORRUPTION.CLASSES": 5}, data=data)
    assert [line[4] for line in table_of(tmp_path).lines] == ["2"]


def test_junk_does_not_count_against_pseudo_labels(run):
    record, folder, _ = run("cuplot", "CORRUPTION.JUNK 0.5")
    scored = sum(domain["samples"] for domain in record["domains"])
    assert np.load(folder / TRACE)["stage_samples"].sum() == scored
