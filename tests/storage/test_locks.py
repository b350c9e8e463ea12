import errno
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.storage.locks import is_locked, lock_or_refuse, wait_for_lock
from tests.support import wait_for

pytestmark = pytest.mark.filterwarnings("ignore:flock not supported")

DIE_WITH_THE_LOCK = """
import errno, fcntl, os, sys, filelock
def missing(*_): raise OSError(errno.ENOSYS, "Function not implemented")
if sys.argv[2] == "without flock": fcntl.flock = missing
with filelock.FileLock(sys.argv[1]): os._exit(0)
"""


@pytest.fixture(params=["with flock", "without flock"], autouse=True)
def file_system(request, monkeypatch):
    def missing(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if request.param == "without flock":
        pytest.importorskip("filelock", minversion="3.24")
        monkeypatch.setattr("fcntl.flock", missing)
    return request.param


def start_waiting(lock_file):
    """Take the lock in a daemon thread, so that a hang fails the test and does not stall it."""
    acquired = threading.Event()

    def take():
        with wait_for_lock(lock_file):
            pass
        acquired.set()

    threading.Thread(target=take, daemon=True).start()
    return acquired


def test_a_lone_process_never_waits(tmp_path, caplog):
    assert not is_locked(tmp_path / "lock")
    assert list(tmp_path.iterdir()) == []
    for _ in range(2):
        assert start_waiting(tmp_path / "lock").wait(60)
        assert not is_locked(tmp_path / "lock")
    assert not caplog.records


def test_a_second_process_is_refused_or_waits(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("cuplot_plugin.storage.locks._GRACE_SECONDS", 0)
    lock_file = tmp_path / "lock"
    with lock_or_refuse(lock_file, "the run"):
        assert is_locked(lock_file)
        with (
            pytest.raises(InputError, match=f"at work on the run.*{lock_file}"),
            lock_or_refuse(lock_file, "the run"),
        ):
            pass
        acquired = start_waiting(lock_file)
        wait_for(lambda: str(lock_file) in caplog.text)
        assert not acquired.is_set()
    assert acquired.wait(60)


def test_no_update_is_lost_under_the_lock(tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")

    def increment(_):
        with wait_for_lock(tmp_path / "lock"):
            count = int(counter.read_text())
            time.sleep(0.002)
            counter.write_text(str(count + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(20)))
    assert counter.read_text() == "20"


def test_a_killed_process_holds_no_lock(tmp_path, file_system):
    lock_file = tmp_path / "lock"
    subprocess.run([sys.executable, "-c", DIE_WITH_THE_LOCK, lock_file, file_system], check=True)
    assert lock_file.exists()
    assert not is_locked(lock_file)


def test_a_filelock_that_needs_flock_is_named(tmp_path, monkeypatch):
    def refuse(*_):
        raise NotImplementedError  # This is how filelock 3.13 refuses.

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    with pytest.raises(InputError, match="upgrade filelock"), wait_for_lock(tmp_path / "lock"):
        pass
