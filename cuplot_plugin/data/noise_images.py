"""Out-of-distribution images for CORRUPTION.JUNK: uniform noise, which is not scored."""

import numpy as np
import torch
from torch import Tensor

from cuplot_plugin.data.samples import Indices, Joined

NO_CLASS = -1


class WithNoiseImages(Joined):
    """The samples, with noise in place of a `share` of those that are `streamed`."""

    def __init__(self, samples: Joined, streamed: Indices, share: float, seed: int) -> None:
        super().__init__(samples.parts)
        self._seed = seed
        count = min(round(share * len(streamed)), len(streamed) - 1)  # At least one is scored.
        self.labels[np.random.default_rng(seed).permutation(streamed)[:count]] = NO_CLASS

    def read(self, at: int) -> Tensor:
        image = super().read(at)
        if self.labels[at] != NO_CLASS:
            return image
        rng = np.random.default_rng([self._seed, at])
        return torch.from_numpy(rng.integers(256, size=image.shape, dtype=np.uint8))
