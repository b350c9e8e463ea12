import base64
import csv
import re
from xml.etree import ElementTree

import pytest

from cuplot_plugin.cli import main
from tests.report.records import AWKWARD, write_record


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
