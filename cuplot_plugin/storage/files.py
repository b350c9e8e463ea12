"""Writing files atomically, so that a half-written file is never read, and hashing them."""

import glob
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from cuplot_plugin.base.errors import InputError, first_line

_TIMESTAMP_RESOLUTION_NS = 2e9  # This is the coarsest among common file systems.


def scratch_beside(path: Path) -> Path:
    """Return an unused path in the folder of `path`, so that renaming it to `path` is atomic."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")


def remove_leftovers(path: Path) -> None:
    """Delete the scratch files of killed writers of `path`. No other may be writing it now."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        leftover.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds, and is deleted if not.

    A file that is replaced keeps its permissions, so that a private one stays private.
    """
    scratch, is_replacing = scratch_beside(path), path.is_file()
    try:
        if is_replacing:
            scratch.touch(mode=0o600)
        yield scratch
        # Without this flush, a power cut could keep the new name and lose the bytes.
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if is_replacing:
            with suppress(OSError):  # Some file systems have no permissions.
                shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_together(files: Mapping[Path, bytes]) -> None:
    """Replace no file until all are written, so that a full disk cannot mix old and new ones."""
    try:
        with ExitStack() as stack:
            for path, content in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                remove_leftovers(path)
                with stack.enter_context(replacing(path)).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())  # Some file systems only now find that they are full.
    except OSError as error:
        raise InputError(
            f"Could not write {path} ({first_line(error)}). What it held before is intact. Free "
            "some space or fix its permissions, and run the same command again."
        ) from error


def write_text(path: Path, text: str, errors: str = "backslashreplace") -> None:
    """Write UTF-8 text atomically. `errors` has the meaning that it has for `open`."""
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8", errors, newline="")


def write_json(path: Path, content: object) -> None:
    """Write indented JSON atomically."""
    write_text(path, json.dumps(content, indent=2) + "\n")


def is_web_page(path: Path) -> bool:
    """Return whether the file starts like HTML, which servers send in place of a refused file."""
    with path.open("rb") as file:
        start = file.read(1024).removeprefix(b"\xef\xbb\xbf")  # This is UTF-8's byte order mark.
    return start.lstrip().lower().startswith((b"<!doctype", b"<html"))


def sha256(path: Path) -> str:
    """Return a file's SHA-256. It is cached, because the jobs of a study share their files."""
    stat, now = path.stat(), time.time_ns()
    # A file that has only just changed could change again without getting a new timestamp.
    is_recent = now - stat.st_ctime_ns < _TIMESTAMP_RESOLUTION_NS
    return _cached_sha256(path.resolve(), stat.st_ino, now if is_recent else stat.st_ctime_ns)


@lru_cache(4096)
def _cached_sha256(path: Path, inode: int, timestamp: int) -> str:
    """Hash the file. The last two arguments only serve as the cache's key."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
