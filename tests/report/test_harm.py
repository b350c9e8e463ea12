import csv
import json

import pytest

from cuplot_plugin.cli import main
from cuplot_plugin.report.harm import harm_maps
from cuplot_plugin.report.rows import find_runs, tables_of
from tests.report.records import write_record

FEW = {"CORRUPTION.CLASSES": 5}


def changes(folder):
    return {
        one.method: {stream: cell.change for (stream, _), cell in one.cells.items()}
        for one in harm_maps(tables_of(find_runs([folder])))
    }


def test_each_run_is_set_against_the_unadapted_model_on_its_own_images(tmp_path):
    for seed, (source, tent) in enumerate([(50, 40), (60, 54)], start=1):
        write_record(tmp_path, "source", [source], seed)
        write_record(tmp_path, "tent", [tent], seed)
    write_record(tmp_path, "source", [20], settings=FEW)
    write_record(tmp_path, "tent", [23], settings=FEW)
    write_record(tmp_path, "tent", [90], settings={"TEST.BATCH_SIZE": 1})
    write_record(tmp_path, "tent", [1], seed=3)  # these three have no unadapted run
    write_record(tmp_path, "tent", [1], model={"sha256": "other"})
    write_record(tmp_path, "tent", [1], settings={"CORRUPTION.JUNK": 0.3})
    expected = {"shuffled, batch 200": -8, "5 classes, batch 200": 3, "shuffled, batch 1": 40}
    assert changes(tmp_path) == {"tent": pytest.approx(expected)}


def test_a_method_with_other_options_gets_a_map_of_its_own(tmp_path):
    for stream in ({}, FEW):
        write_record(tmp_path, "source", [50], settings=stream)
        for rate in (1, 2):
            write_record(tmp_path, "tent", [50 + rate], settings=stream | {"OPTIM.LR": rate})
    found = {name: set(cells.values()) for name, cells in changes(tmp_path).items()}
    assert found == {"tent (OPTIM.LR=1)": {1}, "tent (OPTIM.LR=2)": {2}}


def test_the_report_names_the_worst_cell_and_keeps_names_as_text(tmp_path, capsys):
    for stream, error in (({}, 45), (FEW, 52.5)):
        write_record(tmp_path, "source", [50], names=["<b>"], settings=stream)
        write_record(tmp_path, "tent", [error], names=["<b>"], settings=stream)
    assert main(["report", str(tmp_path)]) == 0
    verdict = "in 1 of 2 cells. Its worst is +2.5: Hendrycks2020AugMix_ResNeXt, <b>5, 5 classes"
    assert verdict in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert 'class="best">+2.5</td>' in page
    assert '%)">-5.0</td>' in page
    assert "<b>5" not in page


def test_resets_get_their_own_row_and_precision_its_own_baseline(tmp_path):
    for stream in ({}, {"SETTING": "reset_each_shift"}):
        write_record(tmp_path, "source", [50, 50], settings=stream)
        write_record(tmp_path, "source", [55, 55], settings=stream | {"MIXED_PRECISION": True})
        write_record(tmp_path, "tent", [53, 53], settings=stream)
    rows = ["shuffled, batch 200", "shuffled, reset for each domain, batch 200"]
    assert changes(tmp_path) == {"tent": dict.fromkeys(rows, 3)}


def test_uneven_classes_get_their_recall_over_all_domains(tmp_path, capsys):
    def write(method, class_errors, setting, data_set="pacs_guitar"):
        settings = {"CORRUPTION.DATASET": data_set, "SETTING": setting}
        path = write_record(tmp_path, method, [10, 10], settings=settings)
        record = json.loads(path.read_text()) | {"class_names": ["other", "=<b>", "absent"]}
        for domain, errors in zip(record["domains"], class_errors, strict=True):
            domain |= {"class_samples": [90, 10, 0], "class_errors": [*errors, 0]}
        path.write_text(json.dumps(record))

    for setting, data_set in (("class_runs", "pacs_guitar"), ("continual", "cifar10_c")):
        write("source", [(9, 1), (9, 1)], setting, data_set)
        write("tent", [(0, 10), (9, 1)], setting, data_set)
    assert main(["report", str(tmp_path)]) == 0
    assert "recall of =<b> falls from 90.0% to 45.0% of 20 images" in capsys.readouterr().out
    lines = list(csv.reader((tmp_path / "recall.csv").read_text().splitlines()))
    assert [line[3:] for line in lines[1:]] == [
        ["classes in runs, batch 200", "other", "180", "90.0", "95.0"],
        ["classes in runs, batch 200", "'=<b>", "20", "90.0", "45.0"],
    ]
    page = (tmp_path / "report.html").read_text()
    assert "=&lt;b&gt;</th><td>20</td><td>90.0</td><td>45.0</td><td>-45.0</td>" in page
