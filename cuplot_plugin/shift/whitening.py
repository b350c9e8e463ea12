"""Coordinates in which a reference's images scatter evenly round zero, for a test of their mean."""

import torch
from torch import Tensor

from cuplot_plugin.blocks.state import CpuState
from cuplot_plugin.shift.changes import OUTLIER

_MAX_COMPONENTS = 64
_RIDGE = 0.02  # This share of the mean variance is added, so that a constant value has a scale.
_FOLDS = 4


class Whitening(CpuState):
    """Projects values on the reference's principal components. A usual image lands at length 1."""

    mean: Tensor  # (d,)
    matrix: Tensor  # (d, k)
    centre: Tensor  # (k,): the mean of the reference's own points, which clipping moves from 0.
    scale: Tensor  # The root mean square length of the points of unseen images.
    freedom: Tensor  # Their effective number of dimensions, tr(Σ)² / tr(Σ²).

    def __init__(self) -> None:
        super().__init__()
        for name in Whitening.__annotations__:
            self.register_buffer(name, torch.empty(0))

    def fit(self, values: Tensor) -> None:
        """Fit (n, d) values. Unseen images scatter more widely, so that is cross-validated."""
        components = min(_MAX_COMPONENTS, values.shape[1], len(values) // 2)
        squared_lengths, products = [], []
        for fold in range(_FOLDS):
            is_held_out = torch.arange(len(values)) % _FOLDS == fold
            self.mean, self.matrix = _principal_axes(values[~is_held_out], components)
            points = _clipped(self.unclipped(values[is_held_out]))
            gram = points @ points.T
            squared_lengths.append(gram.diagonal())
            products.append(gram[~torch.eye(len(gram), dtype=torch.bool)])
        variance = torch.cat(squared_lengths).mean().clamp(min=1e-6)
        freedom = variance**2 / torch.cat(products).square().mean()
        self.scale, self.freedom = variance.sqrt(), freedom.clamp(1, components)
        self.mean, self.matrix = _principal_axes(values, components)
        self.centre = _clipped(self.unclipped(values)).mean(0)

    def forward(self, values: Tensor) -> Tensor:
        """Return (n, k) points. They are clipped, so that a few outliers cannot move a mean far."""
        return (_clipped(self.unclipped(values)) - self.centre) / self.scale

    def unclipped(self, values: Tensor) -> Tensor:
        return (values - self.mean) @ self.matrix


def _principal_axes(values: Tensor, components: int) -> tuple[Tensor, Tensor]:
    mean, deviations = values.mean(0), values.std(0)
    deviations = deviations + _RIDGE * deviations.mean() + 1e-6
    _, singular_values, axes = torch.linalg.svd((values - mean) / deviations, full_matrices=False)
    variances = singular_values[:components].square() / len(values)
    variances = components * (variances + _RIDGE * variances.mean() + 1e-6)
    return mean, (axes[:components].T / deviations[:, None] / variances.sqrt()).contiguous()


def _clipped(points: Tensor) -> Tensor:
    return points * (OUTLIER / points.square().sum(1, keepdim=True)).clamp(max=1).sqrt()
