"""Finding and decoding image files, among the other files that users' folders hold."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from PIL import Image, ImageFile, PngImagePlugin
from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import printable
from cuplot_plugin.data.colour_profiles import needs_conversion
from cuplot_plugin.data.image_errors import naming_errors
from cuplot_plugin.data.own_images import find_doubts, find_unread_pages, to_viewed_rgb
from cuplot_plugin.data.pixels import (
    WHITE_16,
    WhiteLevels,
    depth_of,
    has_transparency,
    is_inverted,
    to_rgb,
)

# A file with one of these suffixes counts as an image, so it is an error if Pillow cannot read it.
_EXTENSIONS = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"),
}
# Pillow may try these formats only, since reading EPS would run a program.
_FORMATS = ("JPEG", "PNG", "AVIF", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "WEBP")
_SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__", "Thumbs.db", "desktop.ini"}
_MAX_PIXELS = 80_000_000
_MAX_PNG_CHUNK = 2**25  # Pillow's own limit is 1 MB, which colour profiles and XMP can exceed.
_logger = logging.getLogger(__name__)


def subfolders(folder: Path) -> list[Path]:
    """Return the visible subfolders, sorted alike on every system, as labels are their ranks."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir() and not _is_hidden(entry.name)]
    return [folder / name for name in sorted(names)]


def images_in(folder: Path) -> list[str]:
    """Return the sorted names of the images that lie directly in the folder."""
    return _files_in(folder)[0]


def images_under(folder: Path) -> list[str]:
    """Return the relative paths of the images at any depth, and log the other files."""
    images, others = files_under(folder)
    log_skipped(folder, others)
    return images


def files_under(folder: Path, ancestors: tuple[Path, ...] = ()) -> tuple[list[str], list[str]]:
    """Return the relative paths of the images, and of other files. Cyclic links are skipped."""
    if folder.resolve() in ancestors:
        return [], []
    images, others = _files_in(folder)
    for inner in subfolders(folder):
        inner_images, inner_others = files_under(inner, (*ancestors, folder.resolve()))
        images += [f"{inner.name}/{name}" for name in inner_images]
        others += [f"{inner.name}/{name}" for name in inner_others]
    return images, others


def log_skipped(folder: Path, names: Sequence[str]) -> None:
    """Warn of skipped files, with one example of each suffix so that a rare kind is seen too."""
    if not names:
        return
    examples = sorted({Path(name).suffix.lower(): name for name in reversed(names)}.values())[:10]
    if len(names) > len(examples):
        examples.append("...")
    message = f"skipped {len(names)} files in {folder} that are no images of a known format: "
    message += f"{', '.join(examples)}. Convert any that should count to PNG or JPEG."
    _logger.warning(printable(message))


def read_image(path: Path, upright: bool = False, whites: WhiteLevels | None = None) -> Tensor:
    """Return uint8 RGB of shape (3, H, W). A truncated file is read as far as it goes.

    `upright` is for a user's own image, whose EXIF orientation and colour profile are applied.
    `whites` are those of the image's data set.
    """
    whites = whites or WhiteLevels(partial(open_each, [path]), path)
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
    try:
        with _open(path) as opened:
            white = whites.of(opened)
            pixels = to_viewed_rgb(opened, white, path) if upright else to_rgb(opened, white)
        if pixels.equal(pixels[:, :1, :1].expand_as(pixels)):
            # A uniform image is either blank, or truncated before its first pixel.
            ImageFile.LOAD_TRUNCATED_IMAGES = False
            with _open(path) as opened:
                opened.load()
        return pixels
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def open_each(paths: Iterable[Path]) -> Iterator[Image.Image]:
    """Yield each readable image while its file is open. `checked_digest` reports the others."""
    for path in paths:
        with suppress(InputError), _open(path) as image:
            yield image


def checked_digest(
    path: Path, whites: WhiteLevels | None = None, upright: bool = False
) -> tuple[bytes, dict[str, str]]:
    """Check the file's header. Return its SHA-256, and warnings by kind if it is a user's own.

    An unusual white level, inversion, transparency or a colour conversion is appended to the hash.
    These change the pixels that the model gets, so a run that read them differently must not count
    as the same run.
    """
    whites = whites or WhiteLevels(partial(open_each, [path]), path)
    with _open(path) as image, path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
        if depth_of(image):
            white, usual = whites.of(image), 255 if image.mode == "F" else WHITE_16
            if white != usual:
                digest += f"white {white}".encode()
            if is_inverted(image):
                digest += b"inverted"
        else:
            with suppress(OSError):  # A truncated file is no error.
                if has_transparency(image):
                    digest += b"on a backdrop"
        if not upright:
            return digest, {}
        if needs_conversion(image):
            digest += b"in sRGB"
        return digest, find_doubts(image, path) | find_unread_pages(image, path)


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"{path} has more than {_MAX_PIXELS:,} pixels. Scale it down.")
    # TGA has no signature, so other files could pass for it.
    formats = (*_FORMATS, "TGA") if path.suffix.lower() == ".tga" else _FORMATS
    Image.init()
    available = [name for name in formats if name in Image.OPEN]
    # The limit is never put back, because other threads may be opening files.
    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, _MAX_PNG_CHUNK)
    with naming_errors(path):
        try:
            with Image.open(path, formats=available) as image:
                if image.width * image.height > _MAX_PIXELS:
                    raise too_large
                yield image
        except Image.DecompressionBombError as error:
            raise too_large from error


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_NAMES


def _files_in(folder: Path) -> tuple[list[str], list[str]]:
    images: list[str] = []
    others: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not (_is_hidden(entry.name) or entry.is_dir()):
                (images if _is_image(entry) else others).append(entry.name)
    return sorted(images), sorted(others)


def _is_image(entry: os.DirEntry[str]) -> bool:
    """Judge by the suffix, so that a.jpg.bak does not count, or without one by the content."""
    if "." in entry.name:
        return entry.name[entry.name.rfind(".") :].lower() in _EXTENSIONS
    return entry.is_file() and any(True for _ in open_each([Path(entry.path)]))
