"""Reading the labelled clean images that `cuplot corrupt` starts from."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cuplot_plugin._errors import InputError, first_line
from cuplot_plugin.data._image_files import images_in, read_image, subfolders
from cuplot_plugin.data.corruptions._filters import SIDE

_FORMS = "a folder of class folders, or an .npz file with the arrays 'images' and 'labels'"


@dataclass(frozen=True)
class CleanImages:
    images: NDArray[np.uint8]  # (n, 32, 32, 3)
    labels: NDArray[np.int64]  # (n,)
    ranked_classes: int | None = None  # how many folders were ranked, where labels are such ranks


def read_clean_images(source: Path) -> CleanImages:
    if source.is_dir():
        return _read_class_folders(source)
    try:
        with source.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            images, labels = arrays["images"], arrays["labels"]
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {source} ({first_line(error)}). Give {_FORMS}.") from error
    if images.dtype != np.uint8 or images.shape[1:] != (SIDE, SIDE, 3) or not len(images):
        raise InputError(
            f"'images' in {source} is {images.dtype} of shape {images.shape}. Save it as uint8 RGB "
            f"of shape (n, {SIDE}, {SIDE}, 3)."
        )
    if labels.dtype.kind not in "iu" or labels.shape != images.shape[:1] or labels.min() < 0:
        raise InputError(
            f"'labels' in {source} is {labels.dtype} of shape {labels.shape}. Save one class "
            f"index, from 0, for each of the {len(images)} images."
        )
    return CleanImages(images, labels.astype(np.int64))


def _read_class_folders(root: Path) -> CleanImages:
    folders = subfolders(root)
    numbered = all(folder.name.isdecimal() for folder in folders)
    # By file name first: numbered files then come back in their data set's order.
    found = sorted(
        (name, int(folder.name) if numbered else rank, folder / name)
        for rank, folder in enumerate(folders)
        for name in images_in(folder)
    )
    if not found:
        raise InputError(f"There are no images at {root}/<class>/<image>. Give {_FORMS}.")
    return CleanImages(
        np.stack([_read_small_image(path) for _, _, path in found]),
        np.array([label for _, label, _ in found], dtype=np.int64),
        None if numbered else len(folders),
    )


def _read_small_image(path: Path) -> NDArray[np.uint8]:
    image = read_image(path).permute(1, 2, 0).numpy()
    if image.shape[:2] != (SIDE, SIDE):
        raise InputError(
            f"{path} is {image.shape[1]}×{image.shape[0]} px, and the CIFAR-C constants hold at "
            f"{SIDE}×{SIDE} only. Resize the images first."
        )
    return image
