"""An endless loader of source batches, which can resume at any batch's number."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from torch import Tensor

from cuplot_plugin.data.loader import Order, Transform, load
from cuplot_plugin.data.samples import Joined


@dataclass(frozen=True)
class SourceLoader:
    samples: Joined  # It has one part for each domain.
    transform: Transform
    size: int
    seed: int
    workers: int
    per_domain: bool = False  # Draw `size` samples of each domain with replacement, not epochs.
    keep_short: bool = True  # Keep an epoch's last batch even if it is short.
    pinned: bool = False

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""
        batches = len(self.samples) / self.size
        return max(1, math.ceil(batches) if self.keep_short else math.floor(batches))

    def batches_from(self, first: int) -> Iterator[tuple[Tensor, Tensor]]:
        orders = self._random_batches(first) if self.per_domain else self._epoch_batches(first)
        return load(self.samples, orders, self.transform, self.workers, self.pinned)

    def _random_batches(self, first: int) -> Iterator[Order]:
        ends = np.cumsum([0, *map(len, self.samples.parts)])[:, None]
        for number in count(first):
            rng = np.random.default_rng([self.seed, number])
            index = rng.integers(ends[:-1], ends[1:], (len(ends) - 1, self.size))
            yield index.ravel(), int(rng.integers(2**32))

    def _epoch_batches(self, first: int) -> Iterator[Order]:
        for epoch in count(first // len(self)):
            rng = np.random.default_rng([self.seed, epoch])
            order, seeds = rng.permutation(len(self.samples)), rng.integers(2**32, size=len(self))
            for i in range(max(0, first - epoch * len(self)), len(self)):
                yield order[i * self.size : (i + 1) * self.size], int(seeds[i])
