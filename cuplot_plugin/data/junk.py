"""Junk in a stream: images of uniform noise, which have no class and are not scored."""

import numpy as np
import torch
from torch import Tensor

from cuplot_plugin.data.samples import Indices, Joined

NO_CLASS = -1


class WithJunk(Joined):
    """The samples, with junk in place of a share of those that are `streamed`."""

    def __init__(self, samples: Joined, streamed: Indices, share: float, seed: int) -> None:
        super().__init__(samples.parts)
        self._seed = seed
        count = min(round(share * len(streamed)), len(streamed) - 1)  # one is always scored
        self.labels[np.random.default_rng(seed).permutation(streamed)[:count]] = NO_CLASS

    def read(self, at: int) -> Tensor:
        image = super().read(at)
        if self.labels[at] != NO_CLASS:
            return image
        rng = np.random.default_rng([self._seed, at])
        return torch.from_numpy(rng.integers(256, size=image.shape, dtype=np.uint8))
