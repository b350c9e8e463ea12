"""Converting the pixels that a file stores to the 8-bit RGB that a viewer would show."""

import logging
import re
import threading
from collections.abc import Callable, Iterable

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from cuplot_plugin.base.errors import InputError

WHITE_16 = 2**16 - 1
_FLOAT, _COLOUR = "floating-point", "16-bit colour"
_DEEP_MODES = {"F": _FLOAT, "I": "32-bit", "I;16": "16-bit"}
_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, WHITE_16)  # Cameras store 8 to 12 bits in wider numbers.
_OVERSHOOT = 0.1  # Resampling leaves floats outside their range, by up to this fraction of white.
PALE = 224  # An image with no darker value than this can hardly be seen on white.
_logger = logging.getLogger(__name__)
_scan_lock = threading.Lock()


def depth_of(image: Image.Image) -> str:
    """Name the bit depth, or return "" for 8 bits. Call it before Pillow decodes colour to 8."""
    if re.search(";16[BLN]", str(getattr(image, "tile", ""))) and image.mode.startswith("RGB"):
        return _COLOUR
    return _DEEP_MODES.get(image.mode[:4], "")


class WhiteLevels:
    """Finds the value that means white in a data set's images of more than 8 bits.

    Files do not state it, and one image cannot tell, since it may be dark. So the brightest pixel
    among all the `images` of the same depth decides. `where` names the data set in messages.
    """

    def __init__(self, images: Callable[[], Iterable[Image.Image]], where: object) -> None:
        self._images, self._where = images, where
        self._by_depth: dict[str, int] = {"": 255}

    def of(self, image: Image.Image) -> int:
        """Return the white level of an image of the data set, which has not been decoded yet."""
        depth = depth_of(image)
        if depth not in self._by_depth:
            with _scan_lock:
                if depth not in self._by_depth:  # Another thread may have scanned meanwhile.
                    self._by_depth[depth] = self._choose_white(depth, *self._scan_range(depth))
        return self._by_depth[depth]

    def of_grey_modes(self) -> dict[str, int]:
        """Return the white level for each of Pillow's deep modes, or the usual one if none came."""
        usual = {mode: 1 if mode == "F" else WHITE_16 for mode in _DEEP_MODES}
        return {mode: self._by_depth.get(_DEEP_MODES[mode], usual[mode]) for mode in usual}

    def _scan_range(self, depth: str) -> tuple[float, float]:
        low, high = np.float64(0), np.float64(0)
        for image in (image for image in self._images() if depth_of(image) == depth):
            try:
                values = np.asarray(image.convert("RGB") if depth == _COLOUR else image)
            except Exception:  # The file is damaged, which reading it reports. The others decide.
                continue
            peak = float(values.max()) * (256 if depth == _COLOUR else 1)
            low, high = np.minimum(low, values.min()), np.maximum(high, peak)
            if depth in (_COLOUR, "16-bit") and high > WHITE_16 // 4:
                break  # No later image can change the answer.
        return float(low), float(high)

    def _choose_white(self, depth: str, low: float, high: float) -> int:
        slack, whites = (_OVERSHOOT, (1, *_WHITES)) if depth == _FLOAT else (0, _WHITES)
        white = next((w for w in whites if -slack <= low / w <= high / w <= 1 + slack), None)
        found = f"The {depth} images of {self._where} have values from {low:g} to {high:g}"
        remedy = "save them with 8 bits, scaled as the model's training images were."
        if white is None or low < -slack * max(high, 1):
            raise InputError(f"{found}, so black and white are unknown. To use them, {remedy}")
        if depth == _COLOUR and white != WHITE_16:
            raise InputError(
                f"{found}, and only their upper 8 bits can be read. To use them, {remedy}"
            )
        is_usual = white == WHITE_16 or (white == 255 and depth != "16-bit")
        if white != 1 and not (is_usual and high > white // 4):
            _logger.warning(f"{found}, so {white} is read as white. If it is not, {remedy}")
        return white


def to_rgb(image: Image.Image, white: int) -> Tensor:
    """Return uint8 of shape (3, H, W). A grey image of over 8 bits is scaled by its `white`."""
    image = to_8_bits(image, white)
    if has_transparency(image):
        image = _on_background(image.convert("RGBA"))
    elif image.mode == "P":  # Pillow warns if a palette with transparency goes straight to RGB.
        image = image.convert("RGBA")
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)


def to_8_bits(image: Image.Image, white: int) -> Image.Image:
    """Scale a grey image of over 8 bits by its `white`, and return any other as it is."""
    if image.mode[:4] not in _DEEP_MODES:
        return image
    values = np.asarray(image).astype(np.float64)
    scaled = (255 * values).round() if white == 1 else values // ((white + 1) // 256)
    grey = scaled.clip(0, 255).astype(np.uint8)
    return Image.fromarray(255 - grey if is_inverted(image) else grey)


def is_inverted(image: Image.Image) -> bool:
    """Return whether 0 is white in a decoded TIFF. Pillow inverts only those of up to 8 bits."""
    tags = getattr(image, "tag_v2", {})
    return image.mode[:4] in _DEEP_MODES and tags.get(ExifTags.Base.PhotometricInterpretation) == 0


def has_transparency(image: Image.Image) -> bool:
    """Return whether the alpha channel matters. Some programs leave an unused one at zero."""
    if "A" not in image.getbands() and "transparency" not in image.info:
        return False
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    return bool(alpha.min() < 255 and alpha.max() > 0)


def _on_background(image: Image.Image) -> Image.Image:
    """Put the image on white, as viewers do, or on black if white would hide it."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(on_white).min() < PALE:
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
