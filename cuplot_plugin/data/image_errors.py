"""Saying why an image file cannot be read, and what to do about it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import UnidentifiedImageError

from cuplot_plugin.base.errors import InputError, first_line

_EXPORT = "Export it as PNG or JPEG, since a new suffix does not convert it."
_CONTENTS = {  # Each pattern matches the start of a file, whatever its suffix claims.
    rb"\Z": "The file is empty. Copy it again, or remove it.",
    rb".{4}ftyp(hei[cmsx]|hev[cx]|m[is]f1.{4,24}he[iv])": (
        "It is in the HEIC format, as iPhones save photos. Convert it with heif-convert or a photo "
        "program, since a new suffix does not convert it."
    ),
    rb".{4}ftypcrx ": f"It is a camera's raw file. {_EXPORT}",
    rb".{4}ftyp(isom|mp4|qt  )": "It is a video. Save its frames as images, or remove it.",
    rb"\xff\x0a|.{4}JXL ": f"It is in the JPEG XL format. {_EXPORT}",
    rb"%PDF": f"It is a PDF document. {_EXPORT}",
    rb"8BPS": f"It is a Photoshop document. {_EXPORT}",
    rb".{128}DICM": f"It is in the DICOM format. {_EXPORT}",
    rb"(?i)\s*<(!doctype html|html)": "It is a web page. Download the image again, or remove it.",
    rb"version https://git-lfs": "It is a Git LFS pointer. Run `git lfs pull` in its repository.",
}
_ODD_TIFF = (
    "It is a damaged TIFF, or one whose bands or bit depth Pillow cannot decode. Copy it again, or "
    "save it as grey or RGB with 8 bits."
)


@contextmanager
def naming_errors(name: Path | str) -> Iterator[None]:
    """Turn any error into an InputError that names the image, by its path if it has one."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # On damaged data, Pillow's parsers raise errors of every class.
        cause = _diagnose(name, error) if isinstance(name, Path) else None
        if cause:
            raise InputError(f"Cannot read the image {name}. {cause}") from error
        raise InputError(
            f"Cannot read the image {name} ({first_line(error)}). Copy it again, save it anew with "
            "an image editor, or remove it."
        ) from error


def _diagnose(path: Path, error: Exception) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        start = file.read(256)
        if isinstance(error, UnidentifiedImageError) and re.match(rb"II[*+]\0|MM\0[*+]", start):
            return _ODD_TIFF
        for pattern, cause in _CONTENTS.items():
            if re.match(pattern, start, re.DOTALL):
                return cause
    return None
