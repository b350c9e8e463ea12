"""File locks between processes.

The operating system frees a lock however its process ends. The empty lock file stays behind,
because deleting it would let two processes lock two different files of the same name.

On a file system without `flock`, filelock 3.24 and later treat the file's existence as the lock,
and take over a file whose process has died on the same machine. They cannot take over any other,
so nothing else may create a lock file, and the messages here say which file to delete.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cuplot_plugin.base.errors import InputError

_GRACE_SECONDS = 1  # This outlasts `is_locked`, which holds the lock for an instant.
_IF_STALE = "If none is running on any machine, delete {}."
_logger = logging.getLogger(__name__)


def lock_file_for(path: Path) -> Path:
    """Return the hidden lock file that guards the file at `path`."""
    return path.with_name(f".{path.name}.lock")


@contextmanager
def wait_for_lock(lock_file: Path) -> Iterator[None]:
    """Hold the lock inside the block. If another process has it, say so and wait."""
    try:
        held = _acquire(lock_file, timeout=0)
    except Timeout:
        _logger.warning(
            f"waiting for another process that writes in {lock_file.parent}. "
            + _IF_STALE.format(lock_file)
        )
        held = _acquire(lock_file, timeout=None)
    with held:
        yield


@contextmanager
def lock_or_refuse(lock_file: Path, what: str) -> Iterator[None]:
    """Hold the lock inside the block. If another process has it, raise an error naming `what`."""
    try:
        held = _acquire(lock_file, timeout=_GRACE_SECONDS)
    except Timeout as error:
        raise InputError(
            f"Another process is at work on {what}. Wait for it, or stop it: the same command "
            f"then continues. {_IF_STALE.format(lock_file)}"
        ) from error
    with held:
        yield


def is_locked(lock_file: Path) -> bool:
    """Return whether a process holds the lock. Asking creates no file."""
    if not lock_file.exists():
        return False
    try:
        with _acquire(lock_file, timeout=0):
            return False
    except Timeout:
        return True


def _acquire(lock_file: Path, timeout: float | None) -> AbstractContextManager[object]:
    try:
        return FileLock(lock_file).acquire(timeout)
    except NotImplementedError as error:
        raise InputError(
            f"The file system of {lock_file.parent} has no flock, and this filelock needs it. Run "
            "`pip install --upgrade filelock`."
        ) from error
