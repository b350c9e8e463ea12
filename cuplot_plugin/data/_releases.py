"""The corruption data sets: where each is published, and finding or fetching its folder."""

import logging
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cuplot_plugin._errors import InputError, unknown
from cuplot_plugin._files import download, scratch_beside, sha256
from cuplot_plugin.data._provenance import write_note

LABELS = "labels.npy"
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Release:
    source: str  # the clean data set
    folder: str
    classes: int
    url: str = ""
    md5: str = ""


RELEASES = {
    "cifar10_c": Release(
        "cifar10",
        "CIFAR-10-C",
        10,
        "https://zenodo.org/records/2535967/files/CIFAR-10-C.tar",
        "56bf5dcef84df0e2308c6dcbcbbd8499",
    ),
    "cifar100_c": Release(
        "cifar100",
        "CIFAR-100-C",
        100,
        "https://zenodo.org/records/3555552/files/CIFAR-100-C.tar",
        "11f0ed0f1191edbf9fa23466ae6021d3",
    ),
    "digits_c": Release("digits", "Digits-C", 10),  # made by `cuplot demo`
}


def release_of(dataset: str) -> Release:
    if dataset not in RELEASES:
        raise unknown("CORRUPTION.DATASET", dataset, RELEASES)
    return RELEASES[dataset]


def find_folder(release: Release, root: Path) -> Path | None:
    """The set's folder in `root` under any case, that nested one deeper, or `root` itself.

    None means that it can be downloaded.
    """
    if not root.is_dir() and (root.exists() or not root.absolute().parent.is_dir()):
        raise InputError(f"DATA_DIR {root} is not a folder. Correct it, or create that folder.")
    named = _named(release, root)
    for folder in (*named, *(inner for outer in named for inner in _named(release, outer)), root):
        if (folder / LABELS).is_file():
            _refuse_another_set(release, folder)
            return folder
    for folder in (*named, root):
        if any(folder.glob("*.npy")) and _key(folder.resolve().name) == _key(release.folder):
            raise InputError(
                f"{folder} has no {LABELS}. Put it there, or delete the folder to download the set."
            )
    if not release.url:
        raise InputError(f"There is no {release.folder} in {root}. Run `cuplot demo` to make it.")
    return None


def fetch_folder(release: Release, root: Path) -> Path:
    """Download and unpack the set. Its folder appears only once it is whole."""
    archive, folder = root / f"{release.folder}.tar", root / release.folder
    download(release.url, archive, release.md5)
    _logger.info("unpacking %s; it can be deleted afterwards", archive)
    staging = scratch_beside(folder)
    staging.mkdir()
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                name = PurePosixPath(member.name).name  # nothing is written outside the folder
                if member.isfile() and name.endswith(".npy"):
                    tar.extract(member.replace(name=name), staging, filter="data")
        files = {path.name: sha256(path) for path in sorted(staging.iterdir())}
        write_note(staging, {"origin": "official", "archive_md5": release.md5, "files": files})
        if not (folder / LABELS).exists():  # another job may have finished first
            if folder.exists() and any(folder.iterdir()):
                raise InputError(f"{folder} is in the way, and has no {LABELS}. Move it elsewhere.")
            staging.replace(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return folder


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _named(release: Release, parent: Path) -> list[Path]:
    children = sorted(parent.iterdir()) if parent.is_dir() else []
    return [path for path in children if path.is_dir() and _key(path.name) == _key(release.folder)]


def _refuse_another_set(release: Release, folder: Path) -> None:
    for name, other in RELEASES.items():
        if other.folder != release.folder and _key(other.folder) == _key(folder.resolve().name):
            raise InputError(
                f"DATA_DIR is the folder of {other.folder}, not of {release.folder}. Correct it, "
                f"or use a config for {name}."
            )
