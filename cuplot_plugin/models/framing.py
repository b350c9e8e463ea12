"""Resizing and cropping a photo to a model's input size, as the model's library does."""

from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F

Size = tuple[int, int]  # (height, width)

_MAX_ASPECT_RATIO = 20
_ONLY_IF_SET = ("crop", "resize_to", "fill")  # Most frames are square, and have no border.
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
    """Resize the shorter side to `resize`, or both with `squash`, and crop the centre to `side`.

    An oblong frame has `crop` and `resize_to` instead, and those two are then their longer sides.
    """

    side: int
    resize: int
    squash: bool = True
    interpolation: str = "bilinear"
    # An odd number of pixels cannot be cropped evenly. torchvision rounds the first margin to an
    # even number, and Hugging Face rounds it down.
    margin_rounds_down: bool = False
    crop: Size | None = None
    resize_to: Size | None = None  # Unless it is squashed, the image is scaled to just cover this.
    fill: tuple[int, ...] = ()  # If set, the whole image fits inside, on a border of this colour.

    @staticmethod
    def of_size(
        crop: Size,
        resize_to: Size,
        squash: bool,
        interpolation: str,
        margin_rounds_down: bool = False,
        fill: tuple[int, ...] = (),
    ) -> "Framing":
        """Return a frame whose two sizes may be oblong."""
        oblong = [size if size[0] != size[1] else None for size in (crop, resize_to)]
        settings = squash, interpolation, margin_rounds_down
        return Framing(max(crop), max(resize_to), *settings, oblong[0], oblong[1], fill)

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> Self:
        values = {field.name: note[field.name] for field in fields(cls) if field.name in note}
        for name in values.keys() & _ONLY_IF_SET:  # JSON has made lists of them.
            values[name] = tuple(values[name])
        return cls(**values)

    def note(self) -> dict[str, Any]:
        """Return the fields that a stored file records."""
        values = {field.name: getattr(self, field.name) for field in fields(Framing)}
        return {name: value for name, value in values.items() if value or name not in _ONLY_IF_SET}

    @property
    def size(self) -> Size:
        """Return the size of a framed image."""
        return self.crop or (self.side, self.side)

    @property
    def box(self) -> Size:
        """Return the size that an image is squashed to, or scaled to cover or to fit inside."""
        return self.resize_to or (self.resize, self.resize)

    @property
    def enlarges_long_images(self) -> bool:
        """Return whether the cost of resizing grows with the image's aspect ratio."""
        return not (self.squash or self.fill)

    def __call__(self, image: Tensor) -> Tensor:
        """Turn a uint8 image of shape (3, H, W) into one of shape (3, *size)."""
        if self.enlarges_long_images:
            image = limit_aspect_ratio(image)
        interpolation = INTERPOLATIONS.get(self.interpolation, INTERPOLATIONS["bicubic"])
        image = F.resize(image, self._resized(*image.shape[1:]), interpolation)
        if not self.fill:
            return self._cropped(image)
        fill = torch.tensor(self.fill).view(3, 1, 1)  # A crop pads with 0, which this shifts.
        return (self._cropped(image - fill) + fill).byte()

    def _resized(self, height: int, width: int) -> list[int]:
        """Return the argument of `F.resize`. A single length is that of the shorter side."""
        if self.squash:
            return list(self.box)
        if not (self.fill or self.resize_to):
            return [self.resize]
        # This is the arithmetic of timm's ResizeKeepRatio, which rounds where torchvision floors.
        ratio = (max if self.fill else min)(height / self.box[0], width / self.box[1])
        return [max(1, round(length / ratio)) for length in (height, width)]

    def _cropped(self, image: Tensor) -> Tensor:
        if not self.margin_rounds_down:
            return F.center_crop(image, list(self.size))
        height, width = self.size
        top, left = (image.shape[1] - height) // 2, (image.shape[2] - width) // 2
        return F.crop(image, top, left, height, width)
