"""Finding and decoding image files, among the junk that users' folders hold."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps
from torch import Tensor

from cuplot_plugin.base.errors import InputError, first_line

# Whatever has one of these is an image, and is refused by name if Pillow cannot read it.
_EXTENSIONS = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
_FORMATS = ("JPEG", "PNG", "AVIF", "BMP", "GIF", "PPM", "TIFF", "WEBP")  # EPS would run a program
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}
MOST_PIXELS = 80_000_000


def subfolders(folder: Path) -> list[Path]:
    """In a case-sensitive sort on every system, since a class's label is its rank."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir() and not _is_junk(entry.name)]
    return [folder / name for name in sorted(names)]


def images_in(folder: Path) -> list[str]:
    """The names of the images directly in it, sorted."""
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if _is_image(entry))


def images_under(folder: Path, above: tuple[Path, ...] = ()) -> list[str]:
    """The relative paths of the images at any depth. Links are followed, but not in a circle."""
    if folder.resolve() in above:
        return []
    return images_in(folder) + [
        f"{inner.name}/{name}"
        for inner in subfolders(folder)
        for name in images_under(inner, (*above, folder.resolve()))
    ]


def read_image(path: Path, upright: bool = False) -> Tensor:
    """uint8 RGB of shape (3, H, W). `upright` turns a photo as its EXIF tag says."""
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
    try:
        with _opened(path) as opened:
            return rgb_of((ImageOps.exif_transpose(opened) or opened) if upright else opened)
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def rgb_of(image: Image.Image) -> Tensor:
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip at 255
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.mode == "P":  # straight to RGB, Pillow warns of a palette's transparency
        image = image.convert("RGBA")
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)


def checked_digest(path: Path) -> bytes:
    """The file's SHA-256, if it starts as an image does."""
    with _opened(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"{path} has more than {MOST_PIXELS:,} pixels. Scale it down.")
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"Cannot read the image {path} ({first_line(error)}). Copy it again, convert it to "
            "JPEG or PNG, or remove it."
        ) from error


def _is_junk(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _is_image(entry: os.DirEntry[str]) -> bool:
    extension = entry.name[entry.name.rfind(".") :].lower()
    return extension in _EXTENSIONS and not _is_junk(entry.name) and not entry.is_dir()
