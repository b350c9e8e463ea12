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


def clusters(points: Tensor, weights: Tensor) -> list[Tensor]:
    """Split the (n, d) points into groups that each look like one domain. Return their indices."""
    total = len(points)
    if total <= MIN_IMAGES:
        return [torch.arange(total)]
    centred = points - points.mean(0)
    along = centred @ torch.linalg.svd(centred, full_matrices=False).Vh[0]
    positions, order = along.sort()
    below = torch.arange(1, total)
    # Cut where the two sides' means explain most of the variance along the main axis.
    explained = positions.cumsum(0)[:-1].square() * total / (below * (total - below))
    sides = order.tensor_split([int(explained.argmax()) + 1])
    larger = max(float(weights[side].sum()) for side in sides)
    # A cut explains 64% of one Gaussian's variance, and 80% when two are 4 deviations apart.
    has_gap = explained.max() > 0.8 * along.square().sum() and larger >= 2 * MIN_IMAGES
    # Several domains in a row show no one gap, but one axis then has half a domain's whole spread.
    is_too_wide = along.square().mean() > 0.5 and larger >= MIN_IMAGES
    if not (has_gap or is_too_wide):
        return [torch.arange(total)]
    return [side[part] for side in sides for part in clusters(points[side], weights[side])]
