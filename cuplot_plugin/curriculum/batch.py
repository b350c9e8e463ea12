"""Checking a batch on its way in, and keeping samples that are not finite away from the model."""

import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import check_batch, to_device

Difficulty = Tensor | Sequence[float]


class FiniteBatch:
    """A batch without the samples that have NaN or infinity, which would spoil its statistics."""

    def __init__(self, images: Tensor, difficulty: Difficulty | None) -> None:
        check_batch(images)
        self.count = len(images)  # This includes the samples that are left out.
        self.images = images.detach().clone() if images.is_inference() else images.detach()
        self.difficulty = None if difficulty is None else _check_difficulty(difficulty, images)
        rows = self.images.reshape(self.count, -1)
        peaks = (rows if rows.is_floating_point() else rows.float()).abs().amax(1)
        self.peak = float(peaks.max())  # This is the largest finite magnitude.
        self._kept: Tensor | None = None
        if not math.isfinite(self.peak):
            warnings.warn(
                "A batch has samples with NaN or infinite values. They are not learned from, and "
                "their logits are NaN. Check your preprocessing.",
                RuntimeWarning,
                stacklevel=3,
            )
            self.peak = float(peaks.nan_to_num(0, 0).max())
            self._kept = peaks.isfinite().nonzero()[:, 0]
            self.images = self.select(self.images)
            self.difficulty = None if self.difficulty is None else self.select(self.difficulty)

    def select(self, rows: Tensor) -> Tensor:
        """Given a row for every sample, return those of the finite samples."""
        return rows if self._kept is None else rows[self._kept]

    def expand(self, rows: Tensor, fill: float = math.nan) -> Tensor:
        """Given a row for each finite sample, return one for every sample."""
        if self._kept is None:
            return rows
        return rows.new_full((self.count, *rows.shape[1:]), fill).index_copy(0, self._kept, rows)


def _check_difficulty(difficulty: Difficulty, images: Tensor) -> Tensor:
    values = to_device(torch.as_tensor(difficulty, dtype=torch.float32), images.device)
    if values.shape != images.shape[:1]:
        raise InputError(
            f"difficulty has shape {tuple(values.shape)}. Give one value for each of the "
            f"{len(images)} samples, with NaN where it is unknown."
        )
    return values
