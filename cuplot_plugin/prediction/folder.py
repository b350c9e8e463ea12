"""The user's unlabelled images: a folder, read at any depth, or one file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from tqdm import trange

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.image_files import images_under
from cuplot_plugin.data.samples import FileSamples


@dataclass(frozen=True)
class Folder:
    root: Path
    paths: list[str]  # These are relative to the root, and sorted.
    samples: FileSamples
    unreadable: dict[str, str]  # This maps each skipped path to the reason.

    @classmethod
    def read(cls, images: Path, skip_unreadable: bool = False) -> Self:
        if not images.exists():
            raise InputError(f"{images} is not a folder or a file. Name your images' folder.")
        root = images if images.is_dir() else images.parent
        paths = images_under(images) if images.is_dir() else [images.name]
        unreadable = _unreadable(root, paths) if skip_unreadable else {}
        if not (paths := sorted(set(paths) - unreadable.keys())):
            what = "readable images" if unreadable else "images"
            raise InputError(f"There are no {what} under {images}. Name a folder of JPEGs or PNGs.")
        samples = _samples(root, paths)
        try:
            samples.digest(np.arange(len(paths)))  # This raises for any file that is no image.
        except InputError as error:
            raise InputError(f"{error} Or pass --skip-unreadable.") from error
        return cls(root, paths, samples, unreadable)


def _samples(root: Path, paths: list[str]) -> FileSamples:
    return FileSamples(root, paths, [0] * len(paths), upright=True)


def _unreadable(root: Path, paths: list[str]) -> dict[str, str]:
    samples, reasons = _samples(root, paths), {}
    for index in trange(len(paths), desc="reading images", leave=False, delay=2, disable=None):
        try:
            samples.read(index)
        except InputError as error:
            reasons[paths[index]] = str(error)
    return reasons
