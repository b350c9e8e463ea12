"""Scoring without labels how much some logits look like right answers.

Confidence will not do, since more contrast raises it whether or not that helps. So the logits are
scaled to unit length. The score is the log of the top one, which says how clearly they point at one
class, plus how far they are from the other images', which says that they have not collapsed.
"""

import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.modules import MASKED
from cuplot_plugin.shift.source_outputs import centred

MIN_CLASSES = 5  # With fewer, the direction of the logits says too little.
# A difference in score must be so many standard errors. A trial is judged about four times, and
# that makes this the bound for a false alarm in 2.5% of trials.
PROOF = 2.4
RESOLUTION = 0.01  # No number of images gives a difference in score more exactly than this.
_VARIETY_WEIGHT = 0.5


def directions_of(logits: Tensor) -> Tensor:
    return F.normalize(centred(logits), dim=-1)


def answer_scores(logits: Tensor, mean_direction: Tensor) -> Tensor:
    """Return (..., n) scores for (..., n, c) logits. With few classes it is the log confidence."""
    if count_classes(logits) < MIN_CLASSES:
        return logits.log_softmax(-1).amax(-1)
    directions = directions_of(logits)
    variety = (directions - mean_direction.unsqueeze(-2)).square().sum(-1)
    return directions.amax(-1).log() + _VARIETY_WEIGHT * variety


def count_classes(logits: Tensor) -> int:
    """Return the number of classes that the model does not mask."""
    return int((~(logits <= MASKED)).flatten(0, -2).any(0).sum())
