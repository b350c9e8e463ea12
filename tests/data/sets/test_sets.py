"""Each data set, as a miniature in its exact layout."""

import hashlib
import io
import os
import pickle
import shutil
import tarfile
import zipfile
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.archives import unpacked
from cuplot_plugin.data.class_folders import imagenet_labels
from cuplot_plugin.data.clean_cifar import CLEAN_CIFAR
from cuplot_plugin.data.safe_pickle import read_pickle
from cuplot_plugin.data.sets import domain_generalisation, imagenet_c
from cuplot_plugin.data.sets.domain_generalisation import LAYOUTS
from cuplot_plugin.data.sets.image_set import DataRequest
from cuplot_plugin.data.sets.registry import open_data_set
from tests.support import noise, write_arrays

IMAGENET = ["n01440764/a.JPEG", "n15075141/b.JPEG", "n01484850/c.JPEG"]  # classes 0, 999 and 2


@pytest.fixture(autouse=True)
def _duplicates(server, monkeypatch):
    listed = b"real/class001/copy.jpg\nclipart/class002/0.jpg\n"
    (server.root / "duplicates.txt").write_bytes(listed)
    entry = f"{server.url}/duplicates.txt", hashlib.sha256(listed).hexdigest()
    monkeypatch.setattr(domain_generalisation, "DUPLICATES", entry)


def put(path, shade=0, side=12):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (side, side), (shade,) * 3).save(path, "PNG")


def opened(name, root, **request):
    data = open_data_set(DataRequest(name, root, **request))
    data.check()
    data.fetch()
    return data


def shades(samples):
    return [int(samples.read(at)[0, 0, 0]) for at in range(len(samples))]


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


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("pacs", "drive.google.com.* unpack it in"),
        ("yearbook", "drive.google.com.* put it there"),
        ("evis", "Copy EVIS_40 there"),
        ("folder", "Point it at your images"),
    ],
)
def test_a_set_without_a_stable_link_says_what_to_get(tmp_path, name, remedy):
    with pytest.raises(InputError, match=remedy):
        opened(name, tmp_path)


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


def test_a_tar_unpacks_without_extraction_filters_and_within_its_folder(tmp_path, monkeypatch):
    for method in ("extract", "extractall"):  # which take no filter before Python 3.11.4
        monkeypatch.delattr(tarfile.TarFile, method)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, kind in (("a/b", b"0"), ("../../c", b"0"), ("/d", b"0"), ("e", tarfile.SYMTYPE)):
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, ".."
            tar.addfile(member, io.BytesIO())
    with unpacked(tmp_path / "a.tar", depth=3) as folder:
        files = [path for path in tmp_path.rglob("*") if not path.is_dir() or path.is_symlink()]
        files.remove(tmp_path / ".a.tar.unpacking.lock")
        assert set(files) == {tmp_path / "a.tar", folder / "a/b", folder / "c", folder / "d"}


class TestImageNetC:
    @pytest.fixture(autouse=True)
    def _published(self, server, tmp_path, monkeypatch):
        for corruption in ("snow", "frost", "fog", "brightness"):
            for number, name in enumerate(IMAGENET):
                put(tmp_path / "made" / corruption / "5" / name, number)
        shutil.make_archive(server.root / "weather", "tar", tmp_path / "made")
        md5 = hashlib.md5((server.root / "weather.tar").read_bytes()).hexdigest()
        monkeypatch.setattr(imagenet_c, "ARCHIVE_URL", server.url + "/{}.tar")
        corruptions = imagenet_c.ARCHIVES["weather"][1]
        monkeypatch.setitem(imagenet_c.ARCHIVES, "weather", (md5, corruptions))
        for whole, names in ((False, IMAGENET[1:]), (True, IMAGENET)):
            text = "\n".join(names).encode()
            (server.root / f"{whole}.txt").write_bytes(text)
            entry = f"{server.url}/{whole}.txt", hashlib.sha256(text).hexdigest()
            monkeypatch.setitem(imagenet_c.LISTS, whole, entry)

    def origin(self, data):
        samples = data.samples("fog", 5)
        return data.provenance({("fog", 5): (samples, np.arange(len(samples)))})["origin"]

    def test_labels_come_from_the_full_class_list(self, tmp_path):
        for whole, labels in ((False, [999, 2]), (True, [0, 999, 2])):
            data = opened("imagenet_c", tmp_path / "data", domains=["fog"], whole=whole)
            assert data.samples("fog", 5).labels.tolist() == labels

    def test_it_is_official_until_an_image_changes(self, tmp_path):
        data = opened("imagenet_c", tmp_path / "data", domains=["fog"])
        assert self.origin(data) == "official"
        put(data.folder / "fog" / "5" / IMAGENET[1], 77)
        assert self.origin(data) == "unverified"
        (data.folder / "fog" / "5" / IMAGENET[2]).unlink()
        with pytest.raises(InputError, match=r"c\.JPEG"):
            self.origin(data)

    def test_a_users_own_copy_is_read_and_never_added_to(self, server, tmp_path):
        shutil.copytree(tmp_path / "made", tmp_path / "data" / "imagenet-c" / "weather")
        assert self.origin(opened("imagenet_c", tmp_path / "data", domains=["fog"])) == "unverified"
        with pytest.raises(InputError, match=r"lacks contrast\. Unpack .*digital\.tar"):
            opened("imagenet_c", tmp_path / "data", domains=["fog", "contrast"])
        assert not any(path.endswith(".tar") for path in server.asked)


def test_the_installed_list_of_5000_is_the_published_one_and_lacks_three_classes(tmp_path):
    if imagenet_c.find_spec("robustbench") is None:
        pytest.skip("needs the extra `benchmark`")
    names = open_data_set(DataRequest("imagenet_c", tmp_path))._read_list(whole=False)
    assert hashlib.sha256("\n".join(names).encode()).hexdigest() == imagenet_c.LISTS[False][1]
    assert (len(names), len({imagenet_labels()[name[:9]] for name in names})) == (5000, 997)


@pytest.mark.parametrize("protocol", range(2, 6))
def test_yearbook_streams_the_years_after_1970(tmp_path, protocol):
    pixels, years = noise(4), defaultdict(dict)
    for year in (1972, 1930, 1971, 1970):
        for split, rows in enumerate((slice(3), slice(3, 4), slice(4))):
            labels = np.array([0, 1, 1, year % 2])
            years[year][split] = {"images": pixels[rows] / 255, "labels": labels[rows]}
    (tmp_path / "yearbook.pkl").write_bytes(pickle.dumps(years, protocol))
    data = opened("yearbook", tmp_path)
    assert data.domains == ["1971", "1972"]
    assert data.samples("1971", 0).labels.tolist() == [0, 1, 1, 1]
    assert np.array_equal(data.samples("1972", 0).read(2).permute(1, 2, 0), pixels[2])
    assert [len(samples) for samples in data.source().values()] == [8]


def test_a_pickle_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content in ({1971: Maker()}, {1971: np.array([Maker()])}, {1971: np.array([None])}):
        (tmp_path / "yearbook.pkl").write_bytes(pickle.dumps(content))
        with pytest.raises(InputError, match="None of it was run"):
            opened("yearbook", tmp_path)
    assert not (tmp_path / "made").exists()


def test_a_pickled_array_keeps_its_layout_and_byte_order(tmp_path):
    array = np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"a": array}))
    assert read_pickle(tmp_path / "a.pkl")["a"].tolist() == [[0, 1, 2], [3, 4, 5]]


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


def test_cifars_training_images_are_downloaded_and_read(server, tmp_path, monkeypatch):
    pixels = noise(3)
    content = {"data": pixels.transpose(0, 3, 1, 2).reshape(3, -1), "fine_labels": [7, 0, 99]}
    with tarfile.open(server.root / "c.tar.gz", "w:gz") as tar:
        member = tarfile.TarInfo("cifar-100-python/train")
        member.size = len(data := pickle.dumps(content, 2))
        tar.addfile(member, io.BytesIO(data))
    clean = SimpleNamespace(
        url=f"{server.url}/c.tar.gz",
        filename="c.tar.gz",
        tgz_md5=hashlib.md5((server.root / "c.tar.gz").read_bytes()).hexdigest(),
        base_folder="cifar-100-python",
        train_list=[("train", "")],
    )
    monkeypatch.setitem(CLEAN_CIFAR, "cifar100", clean)
    write_arrays(tmp_path / "CIFAR-100-C")
    (samples,) = opened("cifar100_c", tmp_path, domains=["fog"]).source().values()
    assert samples.labels.tolist() == [7, 0, 99]
    assert np.array_equal(samples.read(1).permute(1, 2, 0), pixels[1])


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
