"""Source data as an endless run of batches, any of which can be had again by its number."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from torch import Tensor

from cuplot_plugin.data.loader import Order, Transform, load
from cuplot_plugin.data.samples import Joined


@dataclass(frozen=True)
class SourceLoader:
    samples: Joined  # a part for each domain
    transform: Transform
    size: int
    seed: int
    workers: int
    per_domain: bool = False  # `size` of each domain, with replacement; otherwise epochs
    keep_short: bool = True  # an epoch's last batch
    pinned: bool = False

    def __len__(self) -> int:
        """The batches of an epoch."""
        whole, rest = divmod(len(self.samples), self.size)
        return max(1, whole + (self.keep_short and rest > 0))

    def batches_from(self, first: int) -> Iterator[tuple[Tensor, Tensor]]:
        orders = self._draws(first) if self.per_domain else self._epochs(first)
        return load(self.samples, orders, self.transform, self.workers, self.pinned)

    def _draws(self, first: int) -> Iterator[Order]:
        ends = np.cumsum([0, *map(len, self.samples.parts)])[:, None]
        for number in count(first):
            rng = np.random.default_rng([self.seed, number])
            index = rng.integers(ends[:-1], ends[1:], (len(ends) - 1, self.size))
            yield index.ravel(), int(rng.integers(2**32))

    def _epochs(self, first: int) -> Iterator[Order]:
        for epoch in count(first // len(self)):
            rng = np.random.default_rng([self.seed, epoch])
            order, seeds = rng.permutation(len(self.samples)), rng.integers(2**32, size=len(self))
            for at in range(max(0, first - epoch * len(self)), len(self)):
                yield order[at * self.size : (at + 1) * self.size], int(seeds[at])
