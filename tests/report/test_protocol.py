import pytest

from tests.report.records import table_of, write_record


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
