"""Writing, hashing and downloading files, so that nothing half-written is ever trusted."""

import hashlib
import json
import logging
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from cuplot_plugin._errors import InputError, first_line

_TIMEOUT_SECONDS = 15
_logger = logging.getLogger(__name__)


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


def download(
    url: str, path: Path, checksum: str | None = None, shown_as: Path | None = None
) -> None:
    """Fetch `url` to `path`, unless a file with that checksum ("md5:...") is there already.

    `shown_as` is where the user should put the file instead, if `path` is only a scratch name.
    """
    import pooch  # only here, so that the benchmarks load models without it

    _logger.info("getting %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        pooch.retrieve(
            url,
            known_hash=checksum,
            fname=path.name,
            path=path.parent,
            downloader=pooch.HTTPDownloader(
                progressbar=True, chunk_size=1 << 20, timeout=_TIMEOUT_SECONDS
            ),
        )
    except OSError as error:  # requests' errors are OSErrors too
        raise InputError(
            f"Could not download {url} ({first_line(error)}). Run the command again, or fetch the "
            f"file on another machine and put it at {shown_as or path}."
        ) from error
    except ValueError as error:
        raise InputError(
            f"The download of {url} is damaged (it is not {checksum}) and was discarded. Run the "
            f"command again, or fetch the file by hand and put it at {shown_as or path}."
        ) from error
