import csv

import pytest

from cuplot_plugin.cli import main
from cuplot_plugin.report.statistics import signed_rank_test
from tests.report.records import table_of, write_record

# Accuracies from the paper's Table 18.
CUPLOT = "59.24 61.58 57.11 65.92 58.41 66.49 66.52 50.46 69.56 61.12 52.57 47.82 62.93 64.43 57.53"
BN = "55.63 58.14 54.38 64.50 55.53 63.92 65.13 43.27 67.74 58.67 48.19 42.50 56.30 62.56 53.77"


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
