"""Resizing and cropping a photo to a model's input size, as the model's library does."""

from dataclasses import dataclass, fields
from typing import Any, Self

from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F

_MAX_ASPECT_RATIO = 20
INTERPOLATIONS = {
    "bilinear": InterpolationMode.BILINEAR,
    "bicubic": InterpolationMode.BICUBIC,
    "nearest": InterpolationMode.NEAREST_EXACT,
}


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
    # An odd number of pixels cannot be cropped evenly. torchvision rounds the first margin to an
    # even number, and Hugging Face rounds it down.
    margin_rounds_down: bool = False

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> Self:
        return cls(**{field.name: note[field.name] for field in fields(cls) if field.name in note})

    def note(self) -> dict[str, Any]:
        """Return the fields that a stored file records."""
        return {field.name: getattr(self, field.name) for field in fields(Framing)}

    def __call__(self, image: Tensor) -> Tensor:
        """Turn a uint8 image of shape (3, H, W) into one of shape (3, side, side)."""
        if self.squash:
            size = [self.resize, self.resize]
        else:
            image, size = limit_aspect_ratio(image), [self.resize]
        image = F.resize(
            image, size, INTERPOLATIONS.get(self.interpolation, INTERPOLATIONS["bicubic"])
        )
        if not self.margin_rounds_down:
            return F.center_crop(image, [self.side])
        top, left = ((length - self.side) // 2 for length in image.shape[1:])
        return F.crop(image, top, left, self.side, self.side)
