"""Converting an image from the colour profile that it embeds to sRGB, which models expect."""

import io
import itertools
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}  # These are ICC's names for Pillow's modes.
_ROUNDING = 2  # The many versions of the sRGB profile differ by up to so many levels of 255.


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Return an image of 8 bits in sRGB with its alpha, or as it is if there is nothing to do."""
    mode = _colour_mode(image)
    if (transform := _transform(profile, mode)) is None:
        return image
    if not image.has_transparency_data:
        return transform.apply(image.convert(mode))
    rgba = image.convert("RGBA")
    converted = transform.apply(rgba.convert(mode))
    converted.putalpha(rgba.getchannel("A"))
    return converted


def needs_conversion(image: Image.Image) -> bool:
    """Return whether the image's own profile changes its pixels. This decodes nothing."""
    return _transform(image.info.get("icc_profile"), _colour_mode(image)) is not None


def has_damaged_profile(image: Image.Image) -> bool:
    """Return whether the image embeds a profile that cannot be used, and so is ignored."""
    if not (profile := image.info.get("icc_profile")):
        return False
    return not isinstance(profile, bytes) or _build(profile, _colour_mode(image))[1]


def _colour_mode(image: Image.Image) -> str:
    if image.mode == "CMYK":
        return "CMYK"
    return "L" if Image.getmodebase(image.mode) == "L" else "RGB"


def _transform(profile: object, mode: str) -> ImageCms.ImageCmsTransform | None:
    return _build(profile, mode)[0] if isinstance(profile, bytes) else None


@lru_cache(maxsize=16)  # A folder has few profiles, and building takes longer than converting.
def _build(profile: bytes, mode: str) -> tuple[ImageCms.ImageCmsTransform | None, bool]:
    """Return the transform to sRGB if one is needed, and whether the profile is damaged."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() != _SPACES[mode]:
            return None, False  # Programs keep the old profile when they change an image's mode.
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None, True
    # A profile's name proves nothing, so it counts as sRGB if it leaves a grid of colours alone.
    grid = list(itertools.product(range(0, 256, 17), repeat=Image.getmodebands(mode)))
    probe = Image.frombytes(mode, (len(grid), 1), np.array(grid, np.uint8).tobytes())
    change = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return (transform if np.abs(change).max() > _ROUNDING else None), False
