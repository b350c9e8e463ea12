"""Reading the labelled clean images that `cuplot corrupt` starts from."""

import hashlib
import logging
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
from cuplot_plugin.data.class_folders import are_indices
from cuplot_plugin.data.clean_cifar import CLEAN_CIFAR, clean_cifar
from cuplot_plugin.data.image_files import files_under, images_in, log_skipped, subfolders
from cuplot_plugin.data.layout import like_domains
from cuplot_plugin.data.provenance import NOTE
from cuplot_plugin.data.samples import ArraySamples, FileSamples, Samples

DEFAULT_SIDE = 224
LEAST_SIDE = 8  # the filters need a few pixels to work on
_FORMS = (
    "a folder of class folders, an .npz file with the arrays 'images' and 'labels', or one of "
    + " and ".join(CLEAN_CIFAR)
)
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CleanImages:
    samples: Samples
    names: Sequence[str]  # <class>/<image>
    ranked: Sequence[str] = ()  # all the class folders, where labels are their ranks
    side: int = 0  # a longer shorter side is scaled down to it, unless it is 0
    root: Path | None = None  # of the class folders
    class_order: str = ""  # as CORRUPTION.CLASS_ORDER

    @classmethod
    def of(cls, samples: Samples) -> "CleanImages":
        return cls(samples, [f"{label}/{at:06}" for at, label in enumerate(samples.labels)])

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        """Each as (height, width, 3), read on demand."""
        for image in map(self.samples.read, range(len(self))):
            shorter = min(image.shape[1:])
            if (wanted := max(LEAST_SIDE, min(shorter, self.side or shorter))) != shorter:
                image = F.resize(image, [wanted])
            yield image.permute(1, 2, 0).numpy()

    @cached_property
    def survey(self) -> tuple[list[tuple[int, ...]], str]:
        """Each image's height and width, and a hash of all pixels and labels."""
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
    """A published set's name means its test images, which are kept beside `out`."""
    if side and side < LEAST_SIDE:
        raise InputError(f"--side is {side}. Give at least {LEAST_SIDE}, or 0 to scale nothing.")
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
    """What we write, or wrote earlier, is no class."""
    has_note = (folder / NOTE).exists() or any(folder.glob(f"*/{NOTE}"))
    return (has_note or out.is_relative_to(folder.resolve())) and not images_in(folder)


def _read_class_folders(root: Path, out: Path, order: str) -> CleanImages:
    folders = [folder for folder in subfolders(root) if not _is_output(folder, out)]
    if not _has_classes(root) and (domains := like_domains(folders)):
        raise InputError(
            f"{root} is laid out as <domain>/<class>/<image>. Give one domain, such as "
            f"{domains[0]}; or if that is a class, put its images directly in it."
        )
    classes = [folder.name for folder in folders]
    numbered, found, skipped = are_indices(classes, order), [], []
    for rank, name in enumerate(classes):
        images, others = files_under(root / name)
        found += [(image, int(name) if numbered else rank, f"{name}/{image}") for image in images]
        skipped += [f"{name}/{other}" for other in others]
    log_skipped(root, skipped)
    if not found:
        raise InputError(f"There are no images at {root}/<class>/<image>. Give {_FORMS}.")
    if loose := images_in(root):
        _logger.warning(f"left out {len(loose)} images of no class, such as {root / loose[0]}")
    # By file name first: numbered files then come back in their data set's order.
    _, labels, names = zip(*sorted(found), strict=True)
    samples = FileSamples(root, names, labels, upright=True)
    return CleanImages(samples, names, () if numbered else classes, root=root.resolve())
