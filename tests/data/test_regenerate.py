"""Calls that write into one data folder at once, or are killed as they write."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cuplot_plugin.data import regenerate
from cuplot_plugin.data.archives import unpacked
from cuplot_plugin.data.clean_images import read_clean_images
from cuplot_plugin.data.provenance import read_note
from cuplot_plugin.storage.files import scratch_beside
from tests.support import noise, wait_for, write_classes


@pytest.fixture
def clean(tmp_path):
    return read_clean_images(write_classes(tmp_path / "own", noise(2), [0, 1]), tmp_path / "out")


def test_two_calls_into_one_folder_take_turns(clean, tmp_path, monkeypatch, caplog):
    whole, began = regenerate.corrupt, threading.Event()

    def slowly(*arguments, **keywords):
        began.set()
        wait_for(lambda: "waiting for another process" in caplog.text)
        return whole(*arguments, **keywords)

    monkeypatch.setattr(regenerate, "corrupt", slowly)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(regenerate.regenerate, clean, tmp_path / "out", ["contrast"], 0)
        wait_for(began.is_set)
        regenerate.regenerate(clean, tmp_path / "out", ["pixelate"], 0)
        first.result()
    assert set(read_note(tmp_path / "out")["files"]) == {
        "labels.npy",
        "contrast.npy",
        "pixelate.npy",
    }


def test_the_next_call_removes_what_a_killed_one_left_and_nothing_else(clean, tmp_path):
    out = tmp_path / "out"
    regenerate.regenerate(clean, out, ["contrast"], 0, [5])
    for name in ("fog.npy", "provenance.json", "contrast/5/0/0.png.png"):
        scratch_beside(out / name).touch()
    (anothers := scratch_beside(out / "predictions.csv")).touch()
    regenerate.regenerate(clean, out, ["pixelate"], 0, [5])
    assert list(out.rglob("*.partial")) == [anothers]


def test_the_next_unpacking_removes_a_killed_one(tmp_path):
    (tmp_path / "a.tar").write_bytes(bytes(1024))
    (scratch_beside(tmp_path / "a.tar") / "half").mkdir(parents=True)
    with unpacked(tmp_path / "a.tar", depth=1) as staging:
        assert list(tmp_path.glob("*.partial")) == [staging]
