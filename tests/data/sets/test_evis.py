import torch

from tests.data.sets.miniatures import opened, put


def test_evis_goes_by_the_calendar_and_its_owners_class_order(tmp_path):
    for month in ("2011/12", "2012/10", "2012/2", "2013/1"):
        for name in ("Van", "Bus", "electronic watch"):
            put(tmp_path / "EVIS_40" / month / name / "1.jpg")
    data = opened("evis", tmp_path)
    assert data.domains == ["2012-02", "2012-10", "2013-01"]
    assert opened("evis", tmp_path, domains=["2012"]).domains == data.domains[:2]
    assert data.samples("2012-02", 0).labels.tolist() == [0, 9, 2]
    assert list(data.source()) == ["2011"]
    assert data.frame(torch.zeros(3, 256, 300, dtype=torch.uint8), 60).shape == (3, 60, 60)
