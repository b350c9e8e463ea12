import pytest

from tests.data.sets.miniatures import opened, put


@pytest.mark.parametrize(
    ("names", "classes", "labels"),
    [
        (["cat", "Dog"], 0, [0, 1]),
        (["10", "2"], 20, [10, 2]),
        (["n01484850", "n15075141"], 1000, [2, 999]),
    ],
)
@pytest.mark.parametrize("domains", [["."], ["day", "night"]])
def test_a_folder_has_domains_or_is_one(tmp_path, domains, names, classes, labels):
    for domain in domains:
        for name in names:
            put(tmp_path / domain / name / "a.png")
    data = opened("folder", tmp_path, classes=classes)
    assert data.domains == (["images"] if domains == ["."] else domains)
    assert data.samples(data.domains[-1], 0).labels.tolist() == labels
