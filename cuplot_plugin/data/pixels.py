"""From the pixels that a file stores to the 8-bit RGB that it shows."""

import logging
import re
import threading
from collections.abc import Callable, Iterable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cuplot_plugin.base.errors import InputError

WHITE_16 = 2**16 - 1
_FLOAT, _COLOUR = "floating-point", "16-bit colour"
_DEEP_MODES = {"F": _FLOAT, "I": "32-bit", "I;16": "16-bit"}
_PACKED_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1)  # what cameras put into a wider number
_OVERSHOOT = 0.1  # of white: resampling leaves floats a little outside their range
_PALE = 224
_logger = logging.getLogger(__name__)
_surveying = threading.Lock()


def depth_of(image: Image.Image) -> str:
    """Empty for 8 bits. Ask before it is decoded: Pillow then keeps 8 bits of each colour."""
    if re.search(";16[BLN]", str(getattr(image, "tile", ""))) and image.mode.startswith("RGB"):
        return _COLOUR
    return _DEEP_MODES.get(image.mode[:4], "")


class WhiteLevels:
    """The value that means white in a set's deep images, which their files do not state.

    One image cannot tell, since it may be dark. So the brightest pixel of them all does.
    """

    def __init__(self, images: Callable[[], Iterable[Image.Image]], where: object) -> None:
        self._images, self._where = images, where
        self._known: dict[str, int] = {}

    def of(self, depth: str) -> int:
        with _surveying:
            if depth not in self._known:
                self._known[depth] = self._white(depth, *self._range(depth))
        return self._known[depth]

    def _range(self, depth: str) -> tuple[float, float]:
        least, most = np.float64(0), np.float64(0)
        for image in (image for image in self._images() if depth_of(image) == depth):
            try:
                values = np.asarray(image.convert("RGB") if depth == _COLOUR else image)
            except OSError:  # cut short, so the others must tell
                continue
            peak = float(values.max()) * (256 if depth == _COLOUR else 1)
            least, most = np.minimum(least, values.min()), np.maximum(most, peak)
            if depth in (_COLOUR, "16-bit") and most > WHITE_16 // 4:  # no other can change it
                break
        return float(least), float(most)

    def _white(self, depth: str, least: float, most: float) -> int:
        slack = _OVERSHOOT if depth == _FLOAT else 0
        whites = [1] * (depth == _FLOAT) + [*_PACKED_WHITES, WHITE_16]
        fitting = [
            white for white in whites if -slack <= least / white <= most / white <= 1 + slack
        ]
        found = f"The {depth} images of {self._where} have values from {least:g} to {most:g}"
        remedy = "save them with 8 bits, scaled as the model's training images were."
        if not fitting or (least < -slack * max(most, 1)):
            raise InputError(f"{found}, so black and white are unknown. To use them, {remedy}")
        white = fitting[0]
        if depth == _COLOUR and white != WHITE_16:
            raise InputError(
                f"{found}, and only their upper 8 bits can be read. To use them, {remedy}"
            )
        is_usual = white == WHITE_16 or (white == 255 and depth != "16-bit")
        if white != 1 and not (is_usual and most > white // 4):
            _logger.warning(f"{found}, so {white} is read as white. If it is not, {remedy}")
        return white


def rgb_of(image: Image.Image, white: int = WHITE_16) -> Tensor:
    """uint8 of shape (3, H, W). `white` is that of an image with one channel of over 8 bits."""
    if image.mode[:4] in _DEEP_MODES:
        values = np.asarray(image).astype(np.float64)
        scaled = (255 * values).round() if white == 1 else values // ((white + 1) // 256)
        image = Image.fromarray(scaled.clip(0, 255).astype(np.uint8))
    elif is_see_through(image):
        image = _on_a_backdrop(image.convert("RGBA"))
    elif image.mode == "P":  # straight to RGB, Pillow warns of a palette's transparency
        image = image.convert("RGBA")
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)


def is_see_through(image: Image.Image) -> bool:
    """Not so if nothing at all would show: some programs leave the fourth channel at zero."""
    if "A" not in image.getbands() and "transparency" not in image.info:
        return False
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    return bool(alpha.min() < 255 and alpha.max() > 0)


def _on_a_backdrop(image: Image.Image) -> Image.Image:
    """White, as viewers have it; or black for pale ink, which white would hide."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(on_white).min() < _PALE:
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
