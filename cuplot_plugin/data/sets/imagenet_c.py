"""ImageNet-C, laid out as `<corruption>/<severity>/<class>/<image>`."""

import hashlib
import shutil
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from torch import Tensor
from torchvision.transforms.v2 import functional as F

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import domain_name
from cuplot_plugin.data.archives import unpacked
from cuplot_plugin.data.class_folders import class_samples, imagenet_labels
from cuplot_plugin.data.corruptions.registry import BENCHMARK, CORRUPTIONS, HELD_OUT
from cuplot_plugin.data.image_files import subfolders
from cuplot_plugin.data.locate import folders_named, locate
from cuplot_plugin.data.provenance import read_note, write_note
from cuplot_plugin.data.samples import FileSamples, Indices, Samples
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet, Part
from cuplot_plugin.storage.download import download
from cuplot_plugin.storage.locks import wait_for_lock

_FOLDER = "ImageNet-C"
ARCHIVE_URL = "https://zenodo.org/records/2235448/files/{}.tar"
ARCHIVES = {  # Each archive has its MD5 and its corruptions.
    "noise": ("e80562d7f6c3f8834afb1ecf27252745", BENCHMARK[:3]),
    "blur": ("2d8e81fdd8e07fef67b9334fa635e45c", BENCHMARK[3:7]),
    "weather": ("33ffea4db4d93fe4a428c40a6ce0c25d", BENCHMARK[7:11]),
    "digital": ("89157860d7b10d5797849337ca2e5c03", BENCHMARK[11:]),
    "extra": ("d492dfba5fc162d8ec2c3cd8ee672984", HELD_OUT),
}
LISTS = {  # These are the address and SHA-256 of each list, by whether it is the whole set.
    False: (
        "https://raw.githubusercontent.com/RobustBench/robustbench/master/robustbench/"
        "helper_files/imagenet_test_image_ids.txt",
        "d4121626d07722a0126c35b1563042e46a546f1a05ce705f2cdc635896d58574",
    ),
    True: (
        "https://raw.githubusercontent.com/mariodoebler/test-time-adaptation/"
        "8b2ed63255d906b6b0afaefc6ae630b9ec4bdaa1/classification/datasets/imagenet_list/"
        "imagenet_val_ids_50k.txt",
        "5896a18050258f157d075e28493e740f844e9da35a06a06cb8a74bdc86106363",
    ),
}


class ImageNetC(ImageSet):
    """The images are those on a published list, in its order, as in the host benchmark."""

    graded = fixed_side = True
    domains, held_out = BENCHMARK, HELD_OUT
    side = 224

    def __init__(self, request: DataRequest) -> None:
        super().__init__(request)
        self.classes = request.classes or 1000
        found = locate(request.root, [_FOLDER], _corruption_folders)
        self.folder = found or request.root / _FOLDER

    @property
    def must_download(self) -> bool:
        return not set(self.domains) <= set(_corruption_folders(self.folder))

    def check(self) -> None:
        """Refuse to download tens of gigabytes into a folder that the user has filled."""
        present = _corruption_folders(self.folder)
        missing = [name for name in self.domains if name not in present]
        if present and missing and read_note(self.folder)["origin"] != "official":
            urls = [ARCHIVE_URL.format(archive) for archive in _archives_of(missing)]
            raise InputError(
                f"{self.folder} lacks {', '.join(missing)}. Unpack {' and '.join(urls)} there, or "
                "leave them out of CORRUPTION.TYPE."
            )

    def fetch(self) -> None:
        self._names = self._read_list(self.request.whole)  # The small download comes first.
        missing = [name for name in self.domains if name not in _corruption_folders(self.folder)]
        for archive in _archives_of(missing):
            self._fetch_archive(archive)
        self._folders = _corruption_folders(self.folder)

    def samples(self, domain: str, severity: int) -> Samples:
        folder = self._folders[domain] / str(severity)
        if not folder.is_dir():
            raise InputError(f"There is no {folder}. Add it, or change CORRUPTION.SEVERITY.")
        return _listed_samples(folder, self._names)

    def frame_source(self, image: Tensor, side: int) -> Tensor:
        return centre_crop(image, side)

    def provenance(self, streamed: Mapping[Part, tuple[Samples, Indices]]) -> dict[str, Any]:
        record, note = super().provenance(streamed), read_note(self.folder)
        listed = hashlib.sha256("\n".join(self._names).encode()).hexdigest()
        unchanged = record["images_sha256"].items() <= note["files"].items()
        if note["origin"] == "official" and unchanged and listed == LISTS[False][1]:
            record |= {"official": True, "origin": "official"}
        return record

    def own_source(self) -> dict[str, Samples]:
        return {"imagenet": class_samples(training_folder(self.request.root), imagenet_labels())}

    def _read_list(self, whole: bool) -> list[str]:
        """Return the listed `<class>/<file>` names, from our folder, robustbench or a download."""
        url, sha256 = LISTS[whole]
        path = self.folder / PurePosixPath(url).name
        package = find_spec("robustbench")
        if not path.exists() and package and package.origin:
            installed = Path(package.origin).parent / "helper_files" / path.name
            path = installed if installed.exists() else path
        if not path.exists():
            download(url, path, f"sha256:{sha256}")
        names = path.read_text("utf-8-sig", "replace").split()
        for name in names or [""]:
            if name.partition("/")[0] not in imagenet_labels() or name.count("/") != 1:
                raise InputError(
                    f"{path} has the line {name[:80]!r}. Each must be <class id>/<file>. Delete "
                    "the file to get the published list."
                )
        return names

    def _fetch_archive(self, name: str) -> None:
        """Download and unpack an archive, and note the hashes that later runs are checked by."""
        md5, corruptions = ARCHIVES[name]
        archive = self.folder.with_name(f"{_FOLDER}-{name}.tar")
        download(ARCHIVE_URL.format(name), archive, f"md5:{md5}")
        names, digests = self._read_list(whole=False), {}
        with unpacked(archive, depth=4) as staging:
            for corruption in corruptions:
                for level in subfolders(staging / corruption):
                    digest = _listed_samples(level, names).digest(np.arange(len(names)))
                    digests[domain_name(corruption, int(level.name))] = digest
            self.folder.mkdir(exist_ok=True)
            with wait_for_lock(self.folder / ".lock"):
                files = read_note(self.folder)["files"] | digests
                write_note(self.folder, {"origin": "official", "files": files})
                for corruption in set(corruptions) - set(_corruption_folders(self.folder)):
                    shutil.move(staging / corruption, self.folder)


def _listed_samples(folder: Path, names: list[str]) -> FileSamples:
    labels = imagenet_labels()  # The folders cannot give these: the 5,000 images lack 3 classes.
    return FileSamples(folder, names, [labels[name.partition("/")[0]] for name in names])


def centre_crop(image: Tensor, side: int) -> Tensor:
    """Resize and crop in ImageNet's usual proportion, which is 256 to 224."""
    return F.center_crop(F.resize(image, [round(side * 256 / 224)]), [side])


def training_folder(root: Path) -> Path:
    """Return the folder of ImageNet's training images under DATA_DIR."""
    folder = locate(root, ["imagenet2012", "imagenet"], lambda f: (f / "train").is_dir())
    if folder is None:
        raise InputError(
            f"There is no {root}/imagenet2012/train. Put ImageNet's training images there in "
            "class folders, or name such a folder in SOURCE.DIR."
        )
    return folder / "train"


def _corruption_folders(folder: Path) -> dict[str, Path]:
    """Return each corruption's folder, which may be inside one that is named for its archive."""
    parents = [*folders_named(folder, ARCHIVES), folder]
    paths = [path for parent in parents for path in folders_named(parent, CORRUPTIONS)]
    return {path.name.lower(): path for path in paths}


def _archives_of(corruptions: list[str]) -> list[str]:
    return [name for name, (_, held) in ARCHIVES.items() if set(held) & set(corruptions)]
