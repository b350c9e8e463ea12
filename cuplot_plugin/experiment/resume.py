"""Surviving a kill: one process at a time, and a state that is saved between batches."""

import glob
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.storage.tensor_files import write_tensors

SAVE_EVERY_SECONDS = 45.0  # which leaves a batch and the saving itself room within a minute
State = tuple[Mapping[str, Tensor], Mapping[str, Any]]


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """The system holds the lock, and frees it however the process ends."""
    lock = FileLock(path, timeout=1)  # a status view holds it for an instant
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(
            f"Another process is at work on {what}. Wait for it, or stop it: the same command "
            "then continues."
        ) from error
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


def remove_leftovers(path: Path) -> None:
    """Of a process that was killed while it wrote `path`. The caller must hold its lock."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        leftover.unlink()


class Saver:
    """Inside its block, a request to stop waits for the next `pause`, where the state is whole."""

    def __init__(self, path: Path, collect: Callable[[], State]) -> None:
        self._path, self._collect = path, collect
        self._handlers: dict[int, Any] = {}
        self._pending: int | None = None

    def __enter__(self) -> "Saver":
        remove_leftovers(self._path)
        self._saved_at = time.monotonic()
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            # submitit asks for a requeue on this one, shortly before a job's time is up.
            if hasattr(signal, "SIGUSR2") and callable(signal.getsignal(signal.SIGUSR2)):
                numbers.append(signal.SIGUSR2)
            self._handlers = {number: signal.signal(number, self._defer) for number in numbers}
        return self

    def pause(self, save: bool = False) -> None:
        if save or self._pending or time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
            self._saved_at = time.monotonic()
            write_tensors(self._path, *self._collect())
            if self._pending:
                self._stop(self._pending)

    def between_batches(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Pause before each batch. A signal may end the loading workers while we wait for them."""
        while True:
            self.pause()
            try:
                batch = next(batches, None)
            except Exception:
                if self._pending:
                    self.pause()
                raise
            if batch is None:
                return
            yield batch

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._pending and kind is None:
            self._stop(self._pending)

    def _defer(self, number: int, frame: object) -> None:
        if self._pending == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        if self._pending in (None, signal.SIGTERM):  # at a pre-emption, the requeue comes with it
            self._pending = number
        if hasattr(signal, "SIGCHLD"):  # torch's handler would raise in mid-step if a worker died
            self._handlers.setdefault(signal.SIGCHLD, signal.signal(signal.SIGCHLD, signal.SIG_DFL))

    def _stop(self, number: int) -> None:
        self._pending = None
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        if number == signal.SIGTERM:
            raise SystemExit(128 + number)
        self._handlers[number](number, None)
