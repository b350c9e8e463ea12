"""Writing and hashing files, so that nothing half-written is ever trusted."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path


def scratch_beside(path: Path) -> Path:
    """An unused name on the same file system as `path`, so that a rename onto it is atomic."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds, and goes if it does not."""
    scratch = scratch_beside(path)
    try:
        yield scratch
        with scratch.open("rb+") as file:  # or a power cut could keep the name and lose the bytes
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str, errors: str = "backslashreplace") -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8", errors, newline="")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def sha256(path: Path) -> str:
    stat = path.stat()
    fresh = time.time_ns() - stat.st_ctime_ns < 2e9  # a coarse clock would hide another change
    return _sha256(path.resolve(), stat.st_ino, time.time_ns() if fresh else stat.st_ctime_ns)


@lru_cache(4096)
def _sha256(path: Path, inode: int, changed: int) -> str:
    """Remembered, since the jobs of a study share their files."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
