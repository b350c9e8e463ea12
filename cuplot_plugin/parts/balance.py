"""Whether a batch holds all classes alike, as batch statistics and a diversity loss assume."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cuplot_plugin.base.modules import MASKED, at_least_float32

_DEVIATIONS = 1.5  # of chance, that are let pass


class Outlook(NamedTuple):
    confidence: float  # the mean of the highest probabilities
    skew: float  # up to 0 for equally likely classes; about 1 if half of many never come


def outlook(logits: Tensor) -> Outlook:
    """The skew is from c × the mean of p_i · p_j over pairs, which is 1 for balanced classes."""
    chances, n = at_least_float32(logits.detach()).softmax(1), len(logits)
    sums = [chances.amax(1).sum(), chances.square().sum(), chances.sum(0).square().sum()]
    confidence, own, every, c = torch.stack([*sums, (logits > MASKED).any(0).sum()]).tolist()
    if not math.isfinite(every) or min(n, c) < 2:
        return Outlook(0, math.inf)
    pairs = n * (n - 1)
    excess = c * (every - own) / pairs - 1
    by_chance = own / n * math.sqrt(2 * c / pairs)
    # The excess cannot pass c − 1, so with few classes a little of it says more.
    return Outlook(confidence / n, (excess - _DEVIATIONS * by_chance) / ((c - 1) / (c + 20)))
