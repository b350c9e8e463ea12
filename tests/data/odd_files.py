"""Writing image files whose metadata changes what their pixels mean."""

import struct

import numpy as np
from PIL import Image

PICTURE = np.random.default_rng(0).integers(40, 216, (12, 16, 3), np.uint8)
_ADOBE_PRIMARIES = {  # These are in XYZ, under D50.
    b"r": (0.60974, 0.31111, 0.01947),
    b"g": (0.20528, 0.62567, 0.06087),
    b"b": (0.14919, 0.06322, 0.74457),
}
ADOBE_GAMMA = 563 / 256


def _xyz(values):
    return b"XYZ " + struct.pack(">4x3i", *(round(value * 2**16) for value in values))


def _curve(gamma):
    return b"curv" + struct.pack(">4xIH2x", 1, round(gamma * 256))


def _profile(space, tags):
    """Return an ICC profile. Pillow can create no other than sRGB, Lab and XYZ."""
    tags = {b"wtpt": _xyz((0.9642, 1, 0.8249)), **tags}
    table, start = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, content in tags.items():
        table += name + struct.pack(">II", start, len(content))
        start += len(content)
    header = struct.pack(">I4xI", start, 0x02100000) + b"mntr" + space + b"XYZ " + bytes(12)
    return (header + b"acsp").ljust(128, b"\0") + table + b"".join(tags.values())


LINEAR_GREY = _profile(b"GRAY", {b"kTRC": _curve(1)})
ADOBE_RGB = _profile(
    b"RGB ",
    {name + b"XYZ": _xyz(values) for name, values in _ADOBE_PRIMARIES.items()}
    | {name + b"TRC": _curve(ADOBE_GAMMA) for name in _ADOBE_PRIMARIES},
)
# The orientation is 6, and XResolution is text where a fraction belongs.
MISTYPED_EXIF = b"Exif\0\0II*\0" + struct.pack(
    "<IH HHII HHI4s I", 8, 2, 274, 3, 1, 6, 282, 2, 3, b"72", 0
)


def exif_with(tags):
    exif = Image.Exif()
    exif.update(tags)
    return exif


def save(path, pixels=PICTURE, **options):
    Image.fromarray(pixels).save(path, **options)
    return path


def save_white_is_zero(path, stored, **options):
    """Pillow writes deep values as they are, whatever this tag says."""
    save(path, stored, **options)
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    path.write_bytes(path.read_bytes().replace(black_is_zero, white_is_zero))
    return path
