"""Reading the labelled clean images that `cuplot corrupt` starts from."""

import hashlib
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torchvision.transforms.v2 import functional as F
from tqdm import tqdm

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.data.class_folders import are_indices, list_images
from cuplot_plugin.data.clean_cifar import CLEAN_CIFAR, clean_cifar
from cuplot_plugin.data.image_files import images_in, subfolders
from cuplot_plugin.data.layout import find_likely_domains
from cuplot_plugin.data.provenance import NOTE
from cuplot_plugin.data.samples import ArraySamples, FileSamples, Samples

DEFAULT_SIDE = 224
_MIN_SIDE = 8  # The corruptions' filters need a few pixels to work on.
_FORMS = (
    "a folder of class folders, an .npz file with the arrays 'images' and 'labels', or one of "
    + " and ".join(CLEAN_CIFAR)
)


@dataclass(frozen=True)
class CleanImages:
    samples: Samples
    names: Sequence[str]  # Each is <class>/<image>.
    ranked_classes: Sequence[str] = ()  # These are the class folders, if labels are their ranks.
    side: int = 0  # An image's shorter side is scaled down to this, unless it is 0.
    root: Path | None = None  # It holds the class folders, if there are any.
    class_order: str = ""  # This is the key CORRUPTION.CLASS_ORDER.

    @classmethod
    def of(cls, samples: Samples) -> "CleanImages":
        return cls(samples, [f"{label}/{at:06}" for at, label in enumerate(samples.labels)])

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        """Read and yield each image, as (height, width, 3)."""
        for image in map(self.samples.read, range(len(self))):
            shorter = min(image.shape[1:])
            if (wanted := max(_MIN_SIDE, min(shorter, self.side or shorter))) != shorter:
                image = F.resize(image, [wanted])
            yield image.permute(1, 2, 0).numpy()

    @cached_property
    def sizes_and_hash(self) -> tuple[list[tuple[int, ...]], str]:
        """Return each image's height and width, and a hash of all pixels and labels."""
        sizes, digest = [], hashlib.sha256()
        for image in tqdm(self, "reading images", leave=False, delay=2, disable=None):
            sizes.append(image.shape[:2])
            digest.update(image.tobytes())
        digest.update(self.samples.labels.tobytes())
        return sizes, digest.hexdigest()


def check_source(source: Path) -> None:
    if not (source.exists() or str(source) in CLEAN_CIFAR):
        raise InputError(f"There is no {source}. Give {_FORMS}.")


def read_clean_images(
    source: Path, out: Path, side: int = DEFAULT_SIDE, class_order: str = ""
) -> CleanImages:
    """Read `source`. A CIFAR's name means its test images, which are downloaded beside `out`."""
    if side and side < _MIN_SIDE:
        raise InputError(f"--side is {side}. Give at least {_MIN_SIDE}, or 0 to scale nothing.")
    check_source(source)
    if str(source) in CLEAN_CIFAR and not _has_classes(source):
        clean = CleanImages.of(clean_cifar(str(source), out.parent, "test"))
    elif source.is_dir():
        clean = _read_class_folders(source, out.resolve(), class_order)
    else:
        clean = _read_arrays(source)
    return replace(clean, side=side, class_order=class_order)


def _read_arrays(source: Path) -> CleanImages:
    try:
        with source.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            images, labels = arrays["images"], arrays["labels"]
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {source} ({first_line(error)}). Give {_FORMS}.") from error
    if images.dtype != np.uint8 or images.shape[3:] != (3,) or not images.size:
        raise InputError(
            f"'images' in {source} is {images.dtype} of shape {images.shape}. Save it as uint8 RGB "
            "of shape (n, height, width, 3)."
        )
    if labels.dtype.kind not in "iu" or labels.shape != images.shape[:1] or labels.min() < 0:
        raise InputError(
            f"'labels' in {source} is {labels.dtype} of shape {labels.shape}. Save one class "
            f"index, from 0, for each of the {len(images)} images."
        )
    return CleanImages.of(ArraySamples(images, labels.astype(np.int64)))


def _has_classes(root: Path) -> bool:
    return root.is_dir() and any(map(images_in, subfolders(root)))


def _is_output(folder: Path, out: Path) -> bool:
    """Return whether `cuplot corrupt` writes or once wrote there, so that it is no class."""
    has_note = (folder / NOTE).exists() or any(folder.glob(f"*/{NOTE}"))
    return (has_note or out.is_relative_to(folder.resolve())) and not images_in(folder)


def _read_class_folders(root: Path, out: Path, order: str) -> CleanImages:
    folders = [folder for folder in subfolders(root) if not _is_output(folder, out)]
    if not _has_classes(root) and (domains := find_likely_domains(folders)):
        raise InputError(
            f"{root} is laid out as <domain>/<class>/<image>. Give one domain, such as "
            f"{domains[0]}; or if that is a class, put its images directly in it."
        )
    classes = [folder.name for folder in folders]
    is_numbered = are_indices(classes, order)
    label_of = {name: int(name) if is_numbered else rank for rank, name in enumerate(classes)}
    # Sorting by file name first brings numbered files back into their data set's order.
    parts = (path.split("/", 1) for path in list_images(root, classes))
    rows = sorted((image, label_of[name], f"{name}/{image}") for name, image in parts)
    _, labels, paths = zip(*rows, strict=True)
    samples = FileSamples(root, paths, labels, upright=True)
    return CleanImages(samples, paths, () if is_numbered else classes, root=root.resolve())
