"""The latest images, whose statistics go into an export. They are in no state."""

import torch
from torch import Tensor

_MOST_IMAGES, _MOST_VALUES = 256, 2**25


class Recent:
    def __init__(self) -> None:
        self._ring, self._added = torch.empty(0), 0

    @property
    def images(self) -> Tensor | None:
        return self._ring[: self._added] if self._added else None

    def like(self, images: Tensor) -> Tensor:
        """Those that it has, if they can join these."""
        fits = self._ring.shape[1:] == images.shape[1:]
        return self._ring[: self._added].to(images) if fits else images[:0]

    def add(self, images: Tensor) -> None:
        ring = self._ring
        if (ring.shape[1:], ring.dtype, ring.device) != (
            images.shape[1:],
            images.dtype,
            images.device,
        ) or not len(ring):
            size = min(_MOST_IMAGES, max(len(images), _MOST_VALUES // images[0].numel()))
            self._ring, self._added = images.new_empty(size, *images.shape[1:]), 0
        size = len(self._ring)
        images, at = images[-size:], self._added % size
        fitting, rest = images[: size - at], images[size - at :]
        self._ring[at : at + len(fitting)], self._ring[: len(rest)] = fitting, rest
        self._added += len(images)
