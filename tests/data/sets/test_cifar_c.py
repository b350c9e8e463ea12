"""Finding, downloading and checking a CIFAR-C folder."""

import hashlib
import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.sets.cifar_arrays import CifarArrays
from cuplot_plugin.data.sets.cifar_releases import RELEASES, fetch_folder, find_folder
from tests.support import ROOT, write_arrays

RELEASE = RELEASES["cifar10_c"]


def publish(release, server, arrays):
    """The release, as a small archive on the loopback server."""
    archive = server.root / f"{release.folder}.tar"
    with tarfile.open(archive, "w") as tar:
        tar.add(arrays, release.folder)
        tar.add(arrays / "labels.npy", "../../outside.npy")
    md5 = hashlib.md5(archive.read_bytes()).hexdigest()
    return replace(release, url=f"{server.url}/{archive.name}", md5=md5)


@pytest.fixture
def release(server, tmp_path):
    return publish(RELEASE, server, write_arrays(tmp_path / "arrays"))


def test_a_download_is_official_until_a_file_changes(release, tmp_path):
    folder = fetch_folder(release, tmp_path / "data")
    assert find_folder(release, tmp_path / "data") == folder
    assert [path.parent for path in tmp_path.rglob("outside.npy")] == [folder]
    data = CifarArrays(folder, ["fog"], 10)
    assert data.provenance(release)["official"]
    assert not data.provenance(RELEASES["cifar100_c"])["official"]
    np.save(folder / "fog.npy", np.load(folder / "snow.npy"))
    assert data.provenance(release)["origin"] == "unverified"


def test_a_cut_download_is_discarded_and_a_retry_mends_it(release, server, tmp_path):
    archive = server.root / "CIFAR-10-C.tar"
    whole = archive.read_bytes()
    archive.write_bytes(whole[:5000])
    with pytest.raises(InputError, match="damaged"):
        fetch_folder(release, tmp_path / "data")
    assert [path.suffix for path in (tmp_path / "data").iterdir()] == [".lock"]
    archive.write_bytes(whole)
    (tmp_path / "data" / archive.name).write_bytes(whole[:100])  # as another tool may leave it
    assert (fetch_folder(release, tmp_path / "data") / "fog.npy").exists()


def test_without_the_server_the_message_says_where_the_archive_goes(release, server, tmp_path):
    by_hand = (server.root / "CIFAR-10-C.tar").rename(tmp_path / "by hand")
    wanted = tmp_path / "data" / "CIFAR-10-C.tar"
    with pytest.raises(InputError, match=f"{release.url}.*put it at {wanted}"):
        fetch_folder(release, tmp_path / "data")
    by_hand.rename(wanted)
    server.asked.clear()
    folder = fetch_folder(release, tmp_path / "data")
    assert CifarArrays(folder, ["fog"], 10).provenance(release)["official"]
    assert server.asked == []


@pytest.mark.parametrize(
    "place", ["CIFAR-10-C", "cifar-10-c", "cifar10_c", "CIFAR-10-C/CIFAR-10-C", "."]
)
def test_the_folder_is_found_where_people_put_it(tmp_path, place):
    folder = write_arrays(tmp_path / place)
    write_arrays(tmp_path / "CIFAR-100-C")
    assert find_folder(RELEASE, tmp_path) == folder


def test_a_wrong_data_dir_starts_no_download(tmp_path):
    assert find_folder(RELEASE, tmp_path / "data") is None
    with pytest.raises(InputError, match="not a folder"):
        find_folder(RELEASE, tmp_path / "scrach" / "data")
    with pytest.raises(InputError, match="config for cifar100_c"):
        find_folder(RELEASE, write_arrays(tmp_path / "CIFAR-100-C"))
    (write_arrays(tmp_path / "CIFAR-10-C") / "labels.npy").unlink()
    with pytest.raises(InputError, match=r"has no labels\.npy"):
        find_folder(RELEASE, tmp_path)


def test_hand_placed_arrays_run_with_labels_for_one_severity(tmp_path):
    np.save(write_arrays(tmp_path, ["fog"]) / "labels.npy", np.arange(20.0) % 10)
    data = CifarArrays(tmp_path, ["fog"], 10)
    assert data.labels.tolist() == list(range(10)) * 2
    assert data.samples("fog", 4).read(7)[:, 0, 0].tolist() == [0, 4, 7]
    assert data.provenance(RELEASE)["origin"] == "unverified"


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("snow", None, r"lacks snow\.npy"),
        ("snow", lambda a: a / 255, "float64"),
        ("snow", lambda a: a.transpose(0, 3, 1, 2), r"shape \(100, 3, 32, 32\)"),
        ("snow", lambda a: a[:50], "differ in length"),
        ("snow", lambda a: np.array([{}]), "no plain NumPy array"),
        ("labels", lambda a: a[:30], "not five severities"),
        ("labels", np.sort, "not five severities"),
        ("labels", lambda a: a + 1, "labels from 1 to 10, for 10 classes"),
        ("labels", lambda a: a + 0.5, "whole class index"),
        ("labels", lambda a: np.eye(10)[a], "whole class index"),
    ],
)
def test_a_wrong_array_is_named(tmp_path, name, change, message):
    path = write_arrays(tmp_path) / f"{name}.npy"
    path.unlink() if change is None else np.save(path, change(np.load(path)))
    with pytest.raises(InputError, match=message):
        CifarArrays(tmp_path, ["fog", "snow"], 10)


@pytest.mark.parametrize("size", [0, 50, 5000])
def test_a_cut_array_is_named(tmp_path, size):
    path = write_arrays(tmp_path) / "snow.npy"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match=r"snow\.npy is cut short"):
        CifarArrays(tmp_path, ["snow"], 10)


def test_a_note_of_format_1_is_read_and_others_are_named(tmp_path):
    note = write_arrays(tmp_path, ["frost"]) / "provenance.json"
    shutil.copy(ROOT / "tests" / "fixtures" / "provenance-1.json", note)
    record = CifarArrays(tmp_path, ["frost"], 10).provenance(RELEASE)
    assert record["approximated"] == ["frost"]
    for text, message in (
        (note.read_text().replace(": 1,", ": 2,", 1), "Upgrade"),
        ("{", "damaged"),
    ):
        note.write_text(text)
        with pytest.raises(InputError, match=message):
            CifarArrays(tmp_path, ["frost"], 10)
