"""Reading a user's own image as a viewer shows it, and finding what is doubtful about it.

Published sets do not pass through here. Other code bases ignore their EXIF tags and colour
profiles, so we must too for the figures to be comparable.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin
from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import printable
from cuplot_plugin.data.colour_profiles import has_damaged_profile, to_srgb
from cuplot_plugin.data.pixels import to_8_bits, to_rgb

_MULTISPECTRAL_FORMATS = ("TIFF", "JPEG2000")
_SUBFILE_TYPE, _PREVIEW_OR_MASK = 254, 0b101  # These are a TIFF tag, and two of its bits.
_ALPHA_DOUBT = (
    "has an alpha channel that is partly transparent nearly everywhere, so it may be another band, "
    "such as infrared."
)
_logger = logging.getLogger(__name__)


def to_viewed_rgb(image: Image.Image, white: int, name: object) -> Tensor:
    """Return what `to_rgb` does, but in sRGB and upright. `image` keeps its pixels and tags."""
    image.load()  # Pillow rotates a TIFF as it loads it, and then drops the orientation.
    _check_alpha(image, name)
    converted = to_srgb(to_8_bits(image, white), image.info.get("icc_profile"))
    return to_rgb(_oriented(converted, _orientation(image)), 255)


def find_doubts(image: Image.Image, name: object) -> dict[str, str]:
    """Return a warning, by its kind, for each way in which the image may be misread."""
    doubts = {}
    if _check_alpha(image, name):
        doubts["alpha"] = (
            f"{name} {_ALPHA_DOUBT} It is read as transparency. If it is a band, save such images "
            "as RGB."
        )
    if has_damaged_profile(image):
        doubts["profile"] = (
            f"{name} has a damaged colour profile, and is read as sRGB. If its colours are not, "
            "export such images again in sRGB."
        )
    if _is_adobe_rgb_without_profile(image):
        doubts["adobe"] = (
            f"{name} is marked as Adobe RGB but has no colour profile, so it is read as sRGB, with "
            "duller colours. Export such images in sRGB, or with their profile."
        )
    return doubts


def find_unread_pages(image: Image.Image, name: object) -> dict[str, str]:
    """Return a warning as `find_doubts` does. This moves `image` to another page."""
    if (pages := _count_pages(image)) == 1:
        return {}
    return {
        "pages": f"{name} has {pages} pages or frames, and only the first of any such file is "
        "read. To use the others, save each as a file of its own."
    }


class WarningsByKind:
    """Logs only the first warning of each kind, since a folder's files are usually alike."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def log(self, warnings: Mapping[str, str]) -> None:
        for kind, message in warnings.items():
            if kind not in self._logged:
                self._logged.add(kind)
                _logger.warning(printable(message))


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Viewers too show an image as it is stored if its tags are unreadable.
        return None


def _oriented(image: Image.Image, orientation: object) -> Image.Image:
    if orientation not in range(2, 9):
        return image
    # Pillow writes all other tags back after rotating, which fails if one has the wrong type.
    bare = image.copy()
    bare.info = {key: value for key, value in image.info.items() if key == "transparency"}
    bare.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(bare, in_place=True)
    return bare


def _check_alpha(image: Image.Image, name: object) -> bool:
    """Return whether alpha looks like a band. In the formats of aerial images, refuse that."""
    if image.mode != "RGBA":
        return False
    try:
        pixels = np.asarray(image)
    except OSError:  # The file is truncated, so it is judged when it is read.
        return False
    # Real alpha is mostly 0 or 255, or else it is uniform, or it draws in ink of one colour.
    is_partial = (pixels[..., 3] > 0) & (pixels[..., 3] < 255)
    if is_partial.mean() <= 0.5:
        return False
    varies = np.ptp(pixels[is_partial], axis=0) > 0
    is_band = bool(varies[3] and varies[:3].any())
    if is_band and image.format in _MULTISPECTRAL_FORMATS:
        raise InputError(
            f"{name} {_ALPHA_DOUBT} Save it as RGB, for example with `gdal_translate -b 1 -b 2 "
            "-b 3`; or as PNG if it really is transparent."
        )
    return is_band


def _is_adobe_rgb_without_profile(image: Image.Image) -> bool:
    """Cameras embed no profile for Adobe RGB, and set the interoperability index to R03."""
    if "exif" not in image.info or image.info.get("icc_profile"):
        return False
    try:
        tags = image.getexif().get_ifd(ExifTags.IFD.Interop)
    except Exception:  # The tags are absent or damaged.
        return False
    return tags.get(ExifTags.Interop.InteropIndex) == "R03"


def _count_pages(image: Image.Image) -> int:
    """Count the pages or frames, but not previews, masks, or the depth maps in a phone's JPEG."""
    pages = 1
    with suppress(Exception):  # Damage after the first page does no harm.
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            for page in range(1, image.n_frames):
                image.seek(page)
                pages += not image.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK
        elif image.format != "MPO":
            pages = getattr(image, "n_frames", 1)
    return pages
