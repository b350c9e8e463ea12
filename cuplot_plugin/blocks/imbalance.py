"""Measuring class imbalance, since batch statistics and diversity losses assume even classes."""

import torch.nn.functional as F
from torch import Tensor


def class_frequencies(predicted: Tensor, classes: int) -> Tensor:
    """Return the (c,) share of each class among the (n,) predicted ones."""
    return F.one_hot(predicted, classes).float().mean(0)


def class_imbalance(frequencies: Tensor) -> Tensor:
    """Return Σ_j (p_j − 1/c)². For n samples of equally likely classes, it is about 1/n."""
    return (frequencies - 1 / len(frequencies)).square().sum()


def chi_square(frequencies: Tensor, expected: Tensor, count: float) -> float:
    """Return the χ² divergence of `count` samples' class frequencies from the expected ones.

    What chance contributes is taken off. Among c equally likely classes it is 0 for an even
    sample, 1 if half of the classes never come, and c − 1 if only one does.
    """
    if count < 2:
        return len(expected) - 1  # One sample is of one class.
    same_class = frequencies * (count * frequencies - 1) / (count - 1)  # over distinct pairs
    return max(0, float((same_class / expected).sum()) - 1)
