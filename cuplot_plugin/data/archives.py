"""Unpacking an archive, so that no half-written file is seen and none lands outside its folder."""

import glob
import logging
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.storage.files import scratch_beside
from cuplot_plugin.storage.locks import wait_for_lock

_logger = logging.getLogger(__name__)


@contextmanager
def unpacked(archive: Path, depth: int) -> Iterator[Path]:
    """Yield a scratch folder that has the archive's files, under the last `depth` parts of a path.

    The caller moves out what it keeps. The rest is deleted when the block ends.
    """
    with wait_for_lock(archive.with_name(f".{archive.name}.unpacking.lock")):
        for leftover in archive.parent.glob(f".{glob.escape(archive.name)}.*.partial"):
            shutil.rmtree(leftover, ignore_errors=True)  # A killed process may have left gigabytes.
        _logger.info("unpacking %s; it can be deleted afterwards", archive)
        staging = scratch_beside(archive)
        staging.mkdir()
        try:
            _extract(archive, staging, depth)
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _extract(archive: Path, folder: Path, depth: int) -> None:
    """Copy out the files' bytes. tarfile's own `extract` is safe only from Python 3.11.4 on."""
    try:
        for name, content in _regular_files(archive):
            # Backslashes and colons could lead out of the folder on Windows.
            parts = PurePosixPath(name.replace("\\", "/").replace(":", "_")).parts
            path = folder.joinpath(*[part for part in parts if part.strip("./")][-depth:])
            path.parent.mkdir(parents=True, exist_ok=True)
            with content, path.open("wb") as file:
                shutil.copyfileobj(content, file)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise InputError(
            f"{archive} is damaged ({first_line(error)}). Delete it, and run the command again."
        ) from error


def _regular_files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            yield from ((e.filename, zipped.open(e)) for e in zipped.infolist() if not e.is_dir())
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, content
