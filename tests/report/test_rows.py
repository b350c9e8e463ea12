from unittest import mock

import pytest

from cuplot_plugin.cli import main
from cuplot_plugin.report import rows
from tests.report.records import table_of, write_record
from tests.support import noise, write_classes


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


def test_seeds_that_draw_other_classes_share_a_row(tmp_path):
    for seed in (1, 2):
        data = {"images_sha256": {"fog": str(seed)}}
        write_record(tmp_path, "tent", [10], seed, settings={"CORRUPTION.CLASSES": 5}, data=data)
    assert [line[4] for line in table_of(tmp_path).lines] == ["2"]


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
