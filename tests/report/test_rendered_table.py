import shutil

from tests.report.records import table_of, write_record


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


def test_the_reference_is_the_row_that_the_ablations_vary(tmp_path):
    full = {"LAYERS.FILTER_LR": 0.5, "CURRICULUM.CRITERION": "gradient"}
    for error, change in enumerate(
        [{}, {"LAYERS.FILTER_LR": 0}, {"CURRICULUM.CRITERION": "entropy"}]
    ):
        write_record(tmp_path, "cuplot", [error], settings=full | change)
    assert table_of(tmp_path).reference.record["mean_error"] == 0
    table = table_of(tmp_path, reference="2")
    assert table.reference is table.table.rows[1]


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
