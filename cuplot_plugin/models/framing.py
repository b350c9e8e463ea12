"""How a library cuts a photo to its model's input."""

import math
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F

_MOST_OBLONG = 20  # the ends of a longer strip are cut off first, so that resizing it stays cheap


def without_long_ends(image: Tensor) -> Tensor:
    longest = _MOST_OBLONG * min(image.shape[1:])
    return F.center_crop(image, [min(length, longest) for length in image.shape[1:]])


@dataclass(frozen=True)
class Framing:
    """Resize the shorter side to `resize`, or with `squash` both sides, and keep the centre."""

    side: int
    resize: int
    squash: bool = True
    interpolation: str = "bilinear"

    @classmethod
    def of_timm(cls, stated: dict[str, Any]) -> "Framing":
        side, squash = stated["input_size"][-1], stated.get("crop_mode") == "squash"
        return cls(side, math.floor(side / stated["crop_pct"]), squash, stated["interpolation"])

    def note(self) -> dict[str, Any]:
        """For a stored file."""
        return {field.name: getattr(self, field.name) for field in fields(Framing)}

    def __call__(self, image: Tensor) -> Tensor:
        """Of uint8 (3, H, W)."""
        if not self.squash:
            image = without_long_ends(image)
        size = [self.resize] * (1 + self.squash)
        smooth = "bilinear" if self.interpolation == "bilinear" else "bicubic"
        return F.center_crop(F.resize(image, size, InterpolationMode(smooth)), [self.side])
