"""Finding and decoding image files, among the junk that users' folders hold."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from PIL import Image, ImageFile, ImageOps
from torch import Tensor

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.base.text import printable
from cuplot_plugin.data.pixels import WHITE_16, WhiteLevels, depth_of, is_see_through, rgb_of

# Whatever has one of these is an image, and is refused by name if Pillow cannot read it.
_EXTENSIONS = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"),
}
# Not all of Pillow's: EPS would run a program.
_FORMATS = ("JPEG", "PNG", "AVIF", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "WEBP")
_SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__", "Thumbs.db", "desktop.ini"}
MOST_PIXELS = 80_000_000
_logger = logging.getLogger(__name__)


def subfolders(folder: Path) -> list[Path]:
    """In a case-sensitive sort on every system, since a class's label is its rank."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir() and not _is_junk(entry.name)]
    return [folder / name for name in sorted(names)]


def images_in(folder: Path) -> list[str]:
    """The names of the images directly in it, sorted."""
    return _files_in(folder)[0]


def images_under(folder: Path) -> list[str]:
    """The relative paths of the images at any depth. Other files are named in the log."""
    images, others = files_under(folder)
    log_skipped(folder, others)
    return images


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> tuple[list[str], list[str]]:
    """The images, and the other files. Links are followed, but not in a circle."""
    if folder.resolve() in above:
        return [], []
    images, others = _files_in(folder)
    for inner in subfolders(folder):
        inner_images, inner_others = files_under(inner, (*above, folder.resolve()))
        images += [f"{inner.name}/{name}" for name in inner_images]
        others += [f"{inner.name}/{name}" for name in inner_others]
    return images, others


def log_skipped(folder: Path, names: Sequence[str]) -> None:
    """With one of each suffix, so that a thousand notes do not hide a scan."""
    examples = list({Path(name).suffix.lower(): name for name in reversed(names)}.values())
    if examples:
        listed = ", ".join(sorted(examples)[:10]) + ", ..." * (len(names) > len(examples[:10]))
        _logger.warning(
            printable(
                f"skipped {len(names)} files in {folder} that are no images of a known format: "
                f"{listed}. Convert any that should count to PNG or JPEG."
            )
        )


def read_image(path: Path, upright: bool = False, whites: WhiteLevels | None = None) -> Tensor:
    """uint8 RGB of shape (3, H, W). `upright` turns a photo as its EXIF tag says.

    `whites` are those of its set. Without them, it is a set of its own.
    """
    whites = whites or WhiteLevels(partial(each_opened, [path]), path)
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
    try:
        with _opened(path) as opened:
            white = whites.of(depth) if (depth := depth_of(opened)) else WHITE_16
            image = (ImageOps.exif_transpose(opened) or opened) if upright else opened
            pixels = rgb_of(image, white)
        if pixels.equal(pixels[:, :1, :1].expand_as(pixels)):  # blank, or nothing of it is left
            ImageFile.LOAD_TRUNCATED_IMAGES = False
            with _opened(path) as opened:
                opened.load()
        return pixels
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def each_opened(paths: Iterable[Path]) -> Iterator[Image.Image]:
    """But for those that are no images, which are named when they are checked."""
    for path in paths:
        with suppress(InputError), _opened(path) as image:
            yield image


def checked_digest(path: Path, whites: WhiteLevels | None = None) -> bytes:
    """The file's SHA-256, if it starts as an image does, and how it is read where that varies.

    So a run is not found again under a reading that gave the model other pixels.
    """
    whites = whites or WhiteLevels(partial(each_opened, [path]), path)
    with _opened(path) as image, path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
        if depth := depth_of(image):
            plain = 255 if image.mode == "F" else WHITE_16
            return digest + f"white {whites.of(depth)}".encode() * (whites.of(depth) != plain)
        with suppress(OSError):  # cut short, which is read as far as it goes
            digest += b"on a backdrop" * is_see_through(image)
        return digest


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"{path} has more than {MOST_PIXELS:,} pixels. Scale it down.")
    formats = (*_FORMATS, "TGA") if path.suffix.lower() == ".tga" else _FORMATS  # it has no mark
    Image.init()
    try:
        with Image.open(path, formats=[name for name in formats if name in Image.OPEN]) as image:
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
    return name.startswith(".") or name in _SYSTEM_NAMES


def _files_in(folder: Path) -> tuple[list[str], list[str]]:
    images: list[str] = []
    others: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not (_is_junk(entry.name) or entry.is_dir()):
                (images if _is_image(entry) else others).append(entry.name)
    return sorted(images), sorted(others)


def _is_image(entry: os.DirEntry[str]) -> bool:
    """By its suffix. Only without one does its content tell, or a.jpg.bak would count too."""
    if "." in entry.name:
        return entry.name[entry.name.rfind(".") :].lower() in _EXTENSIONS
    return entry.is_file() and any(True for _ in each_opened([Path(entry.path)]))
