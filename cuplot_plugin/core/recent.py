"""The latest images, whose statistics go into an export. They are in no state."""

import torch
from torch import Tensor

ENOUGH = 32  # images, for statistics that are to last
_MOST_IMAGES, _MOST_VALUES = 256, 2**25


class _Ring:
    def __init__(self, like: Tensor) -> None:
        size = min(_MOST_IMAGES, max(len(like), ENOUGH, _MOST_VALUES // like[0].numel()))
        self.slots, self.added = like.new_empty(size, *like.shape[1:]), 0

    def takes(self, images: Tensor) -> bool:
        first, second = ((t.shape[1:], t.dtype, t.device) for t in (self.slots, images))
        return first == second

    def add(self, images: Tensor) -> None:
        size = len(self.slots)
        images, at = images[-size:], self.added % size
        fitting, rest = images[: size - at], images[size - at :]
        self.slots[at : at + len(fitting)], self.slots[: len(rest)] = fitting, rest
        self.added += len(images)

    def latest(self, count: int) -> Tensor:
        places = torch.arange(self.added - min(count, self.added, len(self.slots)), self.added)
        return self.slots[places % len(self.slots)]


class Recent:
    """Images of another size take the place of the earlier ones once they are enough."""

    def __init__(self) -> None:
        self._rings: list[_Ring] = []  # the one in use, and any newcomer

    @property
    def images(self) -> Tensor | None:
        return self._rings[0].latest(_MOST_IMAGES) if self._rings else None

    def like(self, images: Tensor, count: int) -> Tensor:
        """The latest that can join these."""
        return next((ring.latest(count) for ring in self._rings if ring.takes(images)), images[:0])

    def add(self, images: Tensor) -> None:
        ring = next((ring for ring in self._rings if ring.takes(images)), None) or _Ring(images)
        ring.add(images)
        in_use = self._rings[0] if self._rings else ring
        self._rings = [ring] if ring.added >= min(ENOUGH, in_use.added) else [in_use, ring]
