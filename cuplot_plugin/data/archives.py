"""Unpacking an archive so that nothing half-written is seen, and nothing lands outside."""

import glob
import logging
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.storage.files import scratch_beside
from cuplot_plugin.storage.locks import wait_for_lock

_logger = logging.getLogger(__name__)


@contextmanager
def unpacked(archive: Path, depth: int) -> Iterator[Path]:
    """A scratch folder beside the archive, with its plain files under their last `depth` names.

    Move out what is to be kept. The rest goes when the block ends.
    """
    with wait_for_lock(archive.with_name(f".{archive.name}.unpacking.lock")):
        for leftover in archive.parent.glob(f".{glob.escape(archive.name)}.*.partial"):
            shutil.rmtree(leftover, ignore_errors=True)  # gigabytes, of a process that was killed
        yield from _staged(archive, depth)


def _staged(archive: Path, depth: int) -> Iterator[Path]:
    _logger.info("unpacking %s; it can be deleted afterwards", archive)
    staging = scratch_beside(archive)
    staging.mkdir()

    def place(member: str) -> str:
        parts = PurePosixPath(member.replace("\\", "/").replace(":", "_")).parts  # Windows has both
        return "/".join([part for part in parts if part.strip("./")][-depth:])

    try:
        try:
            if archive.suffix == ".zip":
                with zipfile.ZipFile(archive) as zipped:
                    for entry in zipped.infolist():
                        if not entry.is_dir():
                            entry.filename = place(entry.filename)
                            zipped.extract(entry, staging)
            else:
                with tarfile.open(archive) as tar:
                    for member in filter(tarfile.TarInfo.isfile, tar):
                        _copy_out(tar, member, staging / place(member.name))
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
            raise InputError(
                f"{archive} is damaged ({first_line(error)}). Delete it, and run the command again."
            ) from error
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _copy_out(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    """Its bytes alone. `extract` is safe only with a filter, which Python has from 3.11.4 on."""
    content = tar.extractfile(member)
    assert content is not None
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
