"""Class names on their way from a user's file to the table of predictions."""

import csv

import pytest
import torch

from cuplot_plugin.base.text import printable
from cuplot_plugin.prediction.table import read_names, write_predictions

NAMES = [
    "crème\xa0brûlée",
    "柴\u3000犬",
    "می\u200cخواهم",
    "tench, Tinca tinca",
    '12" "LP"',
    '"Big" cat',
]


@pytest.mark.parametrize("by_a_spreadsheet", [False, True])
def test_names_come_out_as_they_were_written(tmp_path, by_a_spreadsheet):
    with (tmp_path / "names").open("w", encoding="utf-8-sig", newline="") as file:
        if by_a_spreadsheet:
            csv.writer(file).writerows([name] for name in NAMES)
        else:
            file.write("\n".join(NAMES))
    names, count = read_names(tmp_path / "names", len(NAMES)), len(NAMES)
    write_predictions(
        tmp_path / "a.csv", ["a"] * count, torch.arange(count), torch.ones(count), names
    )
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == NAMES


def test_what_would_disrupt_a_terminal_is_written_out():
    assert printable("a\n\x1b\x9b\u2028\u202e\udcff") == r"a\n\x1b\x9b\u2028\u202e\udcff"
