"""Finding the latest images that differ from a domain, among their whitened signatures."""

import torch
from torch import Tensor

OUTLIER = 4  # A distance of this many times the usual one is not put down to chance.
MIN_IMAGES = 4  # The least that show a change.


def count_changed(offsets: Tensor, weights: Tensor, known: float, tolerance: float) -> int:
    """Return how many of the latest points show a change of their domain's mean, or 0.

    The mean of m offsets has the squared length 1/m + 1/known by chance. Outliers are clipped, so
    that one cannot pass for a change.

    Args:
        offsets: The (n, d) differences from the mean, whose usual squared length is 1.
        weights: Their (n,) weights.
        known: The number of images that the mean is from.
    """
    lengths = offsets.square().sum(1, keepdim=True)
    clipped = offsets * (OUTLIER / lengths).clamp(max=1).sqrt() * weights[:, None]
    counts = weights.flip(0).cumsum(0)
    distances = (clipped.flip(0).cumsum(0) / counts[:, None]).square().sum(1)
    ratios = distances / (tolerance + OUTLIER * (1 / counts + 1 / known)) * (counts >= MIN_IMAGES)
    return int(ratios.argmax()) + 1 if (ratios > 1).any() else 0


def largest_cluster(points: Tensor, weights: Tensor) -> Tensor:
    """Return the indices of the largest group of the (n, d) points that has no clear gap in it."""
    centred = points - points.mean(0)
    along = centred @ torch.linalg.svd(centred, full_matrices=False).Vh[0]
    positions, order = along.sort()
    below, total = torch.arange(1, len(points)), len(points)
    # Cut where the two sides' means explain most of the variance along the main axis.
    explained = positions.cumsum(0)[:-1].square() * total / (below * (total - below))
    cut = int(explained.argmax()) + 1
    larger = max(order[:cut], order[cut:], key=lambda side: float(weights[side].sum()))
    # A cut explains 64% of one Gaussian's variance, and 80% when two are 4 deviations apart.
    has_gap = explained.max() > 0.8 * along.square().sum()
    if not has_gap or weights[larger].sum() < 2 * MIN_IMAGES:
        return torch.arange(total)
    return larger[largest_cluster(points[larger], weights[larger])]
