"""Resizing and cropping a photo to a model's input size, as the model's library does."""

from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F

_MAX_ASPECT_RATIO = 20


def limit_aspect_ratio(image: Tensor) -> Tensor:
    """Crop the ends off a very long (3, H, W) image, so that enlarging it stays cheap."""
    longest = _MAX_ASPECT_RATIO * min(image.shape[1:])
    return F.center_crop(image, [min(length, longest) for length in image.shape[1:]])


@dataclass(frozen=True)
class Framing:
    """Resize the shorter side to `resize`, or both with `squash`, and crop the centre to `side`."""

    side: int
    resize: int
    squash: bool = True
    interpolation: str = "bilinear"

    def note(self) -> dict[str, Any]:
        """Return the fields that a stored file records."""
        return {field.name: getattr(self, field.name) for field in fields(Framing)}

    def __call__(self, image: Tensor) -> Tensor:
        """Turn a uint8 image of shape (3, H, W) into one of shape (3, side, side)."""
        if self.squash:
            size = [self.resize, self.resize]
        else:
            image, size = limit_aspect_ratio(image), [self.resize]
        mode = InterpolationMode("bilinear" if self.interpolation == "bilinear" else "bicubic")
        return F.center_crop(F.resize(image, size, mode), [self.side])
