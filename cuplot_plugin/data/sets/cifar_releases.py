"""Find or download the folder of a data set in the CIFAR-C layout."""

from dataclasses import dataclass
from pathlib import Path

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.archives import unpacked
from cuplot_plugin.data.locate import canonical_name, folders_named, locate
from cuplot_plugin.data.provenance import write_note
from cuplot_plugin.storage.download import download
from cuplot_plugin.storage.files import sha256

LABELS = "labels.npy"


@dataclass(frozen=True)
class Release:
    """Where a set is published, and what its folder is called."""

    source: str  # This names the clean data set.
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
    "digits_c": Release("digits", "Digits-C", 10),  # `cuplot demo` makes this one.
}


def release_of(data_set: str) -> Release:
    """Return a data set's release. CIFAR-10-M35 is read from CIFAR-10-C's."""
    return RELEASES[data_set.replace("_m35", "_c")]


def find_folder(release: Release, root: Path) -> Path | None:
    """Return the set's folder, or None if it is absent and can be downloaded."""
    if folder := locate(root, [release.folder], lambda folder: (folder / LABELS).is_file()):
        _refuse_another_set(release, folder)
        return folder
    for folder in (*folders_named(root, [release.folder]), root):
        if any(folder.glob("*.npy")) and _has_name_of(folder, release):
            raise InputError(
                f"{folder} has no {LABELS}. Put it there, or delete the folder to download the set."
            )
    if not release.url:
        raise InputError(
            f"There is no {release.folder} in {root}. Run `cuplot demo`, and name its folder: "
            "DATA_DIR output/demo CKPT_DIR output/demo."
        )
    return None


def fetch_folder(release: Release, root: Path) -> Path:
    """Download and unpack the set. Its folder appears only once it is whole."""
    archive, folder = root / f"{release.folder}.tar", root / release.folder
    download(release.url, archive, f"md5:{release.md5}")
    with unpacked(archive, depth=1) as staging:
        files = {path.name: sha256(path) for path in sorted(staging.glob("*.npy"))}
        write_note(staging, {"origin": "official", "archive_md5": release.md5, "files": files})
        if not (folder / LABELS).exists():  # Another job may have finished first.
            if folder.exists() and any(folder.iterdir()):
                raise InputError(f"{folder} is in the way, and has no {LABELS}. Move it elsewhere.")
            staging.replace(folder)
    return folder


def _has_name_of(folder: Path, release: Release) -> bool:
    return canonical_name(folder.resolve().name) == canonical_name(release.folder)


def _refuse_another_set(release: Release, folder: Path) -> None:
    for name, other in RELEASES.items():
        if other.folder != release.folder and _has_name_of(folder, other):
            raise InputError(
                f"DATA_DIR is the folder of {other.folder}, not of {release.folder}. Correct it, "
                f"or use a config for {name}."
            )
