"""Measuring class imbalance, since batch statistics and diversity losses assume even classes."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.modules import MASKED, at_least_float32

_TOLERANCE = 1.5  # So many standard deviations of imbalance are put down to chance.


def class_frequencies(predicted: Tensor, classes: int) -> Tensor:
    """Return the (c,) share of each class among the (n,) predicted ones."""
    return F.one_hot(predicted, classes).float().mean(0)


def class_imbalance(frequencies: Tensor) -> Tensor:
    """Return Σ_j (p_j − 1/c)². For n samples of equally likely classes, it is about 1/n."""
    return (frequencies - 1 / len(frequencies)).square().sum()


class PredictionStats(NamedTuple):
    confidence: float  # The mean of the highest probabilities.
    imbalance: (
        float  # At most 0 for equally likely classes, and about 1 if half of many never come.
    )


def prediction_stats(logits: Tensor) -> PredictionStats:
    """Return a batch's confidence, and how far its class imbalance exceeds that of chance.

    The imbalance is that of the mean prediction, without each sample's product with itself. That
    leaves the mean of p_i · p_j over pairs, which is 1/c for balanced classes.
    """
    probs, n = at_least_float32(logits.detach()).softmax(1), len(logits)
    sums = [probs.amax(1).sum(), probs.square().sum(), class_imbalance(probs.mean(0))]
    allowed_classes = (logits > MASKED).any(0).sum()
    confidence, own_products, imbalance, c = torch.stack([*sums, allowed_classes]).tolist()
    if not math.isfinite(imbalance) or min(n, c) < 2:
        return PredictionStats(0, math.inf)
    all_products, pairs = n * n * (imbalance + 1 / logits.shape[1]), n * (n - 1)
    excess = c * (all_products - own_products) / pairs - 1
    by_chance = own_products / n * math.sqrt(2 * c / pairs)
    # The excess cannot pass c − 1, so with few classes a little of it says more.
    scale = (c - 1) / (c + 20)
    return PredictionStats(confidence / n, (excess - _TOLERANCE * by_chance) / scale)
