"""PACS, VLCS, Office-Home, Office-31 and DomainNet, as miniatures in their exact layouts."""

import hashlib
import shutil
import zipfile

import pytest

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.sets import domain_generalisation
from cuplot_plugin.data.sets.domain_generalisation import LAYOUTS
from tests.data.sets.miniatures import opened, put, shades


@pytest.fixture(autouse=True)
def _duplicates(server, monkeypatch):
    listed = b"real/class001/copy.jpg\nclipart/class002/0.jpg\n"
    (server.root / "duplicates.txt").write_bytes(listed)
    entry = f"{server.url}/duplicates.txt", hashlib.sha256(listed).hexdigest()
    monkeypatch.setattr(domain_generalisation, "DUPLICATES", entry)


def write_domains(folder, domains, classes):
    """An image's shade is its class's rank, as far as a byte goes."""
    for domain in domains:
        for label in range(classes):
            put(folder / domain / f"class{label:03}" / "0.jpg", label % 256)


@pytest.mark.parametrize(
    ("name", "place", "domains"),
    [
        ("pacs", "PACS", None),
        ("pacs", "pacs/kfold", None),
        ("pacs", ".", None),
        ("vlcs", "VLCS", None),
        ("office_home", "office_home", ["Art", "Clipart", "Product", "Real World"]),
        ("office_home", "office-home", None),
        ("office31", "Office-31", None),
        ("office31", ".", ["amazon/images", "dslr/images", "webcam/images"]),
        ("domainnet", "domain_net", None),
    ],
)
def test_one_domain_is_the_stream_and_the_others_are_the_source(tmp_path, name, place, domains):
    layout = LAYOUTS[name]
    write_domains(tmp_path / place, domains or layout.domains, layout.classes)
    data = opened(name, tmp_path, domains=[layout.domains[-1].upper()])
    assert data.domains == [layout.domains[-1]]
    samples = data.samples(data.domains[0], 0)
    assert samples.labels.tolist() == list(range(layout.classes))
    assert shades(samples) == (samples.labels % 256).tolist()
    assert tuple(data.source()) == layout.domains[:-1]


def test_pacs_guitar_sets_one_class_against_the_rest(tmp_path):
    write_domains(tmp_path, ["photo"], 7)
    with pytest.raises(InputError, match="has no folder guitar"):
        opened("pacs_guitar", tmp_path, domains=["photo"]).samples("photo", 0)
    (tmp_path / "photo" / "class003").rename(tmp_path / "photo" / "guitar")
    data = opened("pacs_guitar", tmp_path, domains=["photo"])
    samples = data.samples("photo", 0)
    assert samples.labels.tolist() == [shade == 3 for shade in shades(samples)]
    assert (data.classes, data.class_names) == (2, ["other", "guitar"])


def test_a_class_that_one_domain_lacks_shifts_no_label(tmp_path):
    write_domains(tmp_path, ["photo", "sketch"], 7)
    shutil.rmtree(tmp_path / "sketch" / "class002")
    samples = opened("pacs", tmp_path, domains=["sketch"]).samples("sketch", 0)
    assert samples.labels.tolist() == shades(samples) == [0, 1, 3, 4, 5, 6]
    shutil.rmtree(tmp_path / "photo")
    with pytest.raises(InputError, match="they would shift"):
        opened("pacs", tmp_path, domains=["sketch"]).samples("sketch", 0)


def test_domainnet_downloads_the_domains_that_are_needed(server, tmp_path, monkeypatch):
    monkeypatch.setattr(domain_generalisation, "DOMAINNET_URL", server.url + "/{}.zip")
    write_domains(tmp_path / "made", ["real"], 3)
    put(tmp_path / "made" / "real" / "class001" / "copy.jpg", 1)
    shutil.make_archive(server.root / "real", "zip", tmp_path / "made")
    with zipfile.ZipFile(server.root / "real.zip", "a") as archive:
        archive.writestr("../../../outside.txt", "")
    for _ in range(2):
        data = opened("domainnet", tmp_path / "data", domains=["real"], classes=3)
        assert shades(data.samples("real", 0)) == [0, 1, 2]
    assert server.asked == ["/real.zip", "/duplicates.txt"]
    assert not list(tmp_path.rglob("outside.txt"))
    (server.root / "sketch.zip").write_bytes((server.root / "real.zip").read_bytes()[:-90])
    with pytest.raises(InputError, match=r"sketch\.zip is damaged"):
        opened("domainnet", tmp_path / "data", domains=["sketch"])
    assert not (data.folder / "sketch").exists()


def test_domainnet_says_so_if_its_duplicates_must_stay(server, tmp_path, caplog):
    (server.root / "duplicates.txt").unlink()
    put(tmp_path / "real" / "class001" / "copy.jpg")
    assert len(opened("domainnet", tmp_path, domains=["real"], classes=1).samples("real", 0)) == 1
    assert "duplicates in DomainNet stay in" in caplog.text


def test_a_domain_with_empty_classes_is_mentioned(tmp_path, caplog):
    write_domains(tmp_path, ["photo"], 7)
    data = opened("pacs", tmp_path, domains=["photo"])
    data.samples("photo", 0)
    assert not caplog.messages
    (tmp_path / "photo" / "class002" / "0.jpg").unlink()
    data.samples("photo", 0)
    assert "no images of 1 of the 7 classes, such as class002" in caplog.text
