"""The user's unlabelled images: a folder, read at any depth, or one file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from tqdm import tqdm

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.image_files import images_under
from cuplot_plugin.data.samples import FileSamples


@dataclass(frozen=True)
class Folder:
    root: Path
    paths: list[str]  # from the root, and sorted
    samples: FileSamples
    unreadable: dict[str, str]  # why, by path

    @classmethod
    def read(cls, images: Path, skip_unreadable: bool = False) -> Self:
        if not images.exists():
            raise InputError(f"{images} is not a folder or a file. Name your images' folder.")
        is_one = not images.is_dir()
        root, paths = (images.parent, [images.name]) if is_one else (images, images_under(images))
        unreadable = _faults(root, paths) if skip_unreadable else {}
        if not (paths := sorted(set(paths) - unreadable.keys())):
            which = "readable " * bool(unreadable)
            raise InputError(
                f"There are no {which}images under {images}. Name a folder of JPEGs or PNGs."
            )
        samples = _samples(root, paths)
        try:
            samples.digest(np.arange(len(paths)))  # which names any file that is no image
        except InputError as error:
            raise InputError(f"{error} Or pass --skip-unreadable.") from error
        return cls(root, paths, samples, unreadable)


def _samples(root: Path, paths: list[str]) -> FileSamples:
    return FileSamples(root, paths, [0] * len(paths), upright=True)


def _faults(root: Path, paths: list[str]) -> dict[str, str]:
    samples, faults = _samples(root, paths), {}
    for at, path in enumerate(tqdm(paths, "reading images", leave=False, delay=2, disable=None)):
        try:
            samples.read(at)
        except InputError as error:
            faults[path] = str(error)
    return faults
