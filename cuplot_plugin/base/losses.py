"""Per-sample losses. Each returns (n,), and takes (n, c) logits unless it says otherwise."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.modules import MASKED

_PRIOR_SAMPLES = 8  # of no particular class, so that an absent class has a logarithm


def entropy(logits: Tensor) -> Tensor:
    return cross_entropy(logits, logits)


def cross_entropy(logits: Tensor, target_logits: Tensor) -> Tensor:
    """−Σ_j softmax(target)_j log softmax(logits)_j."""
    return -(target_logits.softmax(1) * logits.log_softmax(1)).sum(1)


def symmetric_cross_entropy(logits: Tensor, target_logits: Tensor) -> Tensor:
    return (cross_entropy(logits, target_logits) + cross_entropy(target_logits, logits)) / 2


def hard_cross_entropy(logits: Tensor, target_logits: Tensor) -> Tensor:
    """Cross-entropy against the target's most likely class."""
    return -logits.log_softmax(1).gather(1, target_logits.argmax(1, keepdim=True)).squeeze(1)


def own_cross_entropy(logits: Tensor) -> Tensor:
    """Against the predicted class: what a curriculum scores by default."""
    return hard_cross_entropy(logits, logits)


def scale_free(logits: Tensor) -> Tensor:
    """(n, c): the centred logits, with no gradient along themselves.

    Growing surer of everything then earns a loss nothing.
    """
    live = logits > MASKED
    centred = (logits - (logits * live).sum(1, keepdim=True) / live.sum(1, keepdim=True)) * live
    scaled = F.normalize(centred, dim=1) * centred.detach().norm(dim=1, keepdim=True)
    return scaled.where(live | logits.isnan(), MASKED)


def diversity(logits: Tensor) -> Tensor:
    """Terms whose mean has the gradient of the mean prediction's negative entropy.

    The mean is held constant, which leaves each term a function of its own sample.
    """
    chances = logits.softmax(1)
    return (chances * (chances.detach().mean(0) + 1e-5).log()).sum(1)


def scale_free_information(logits: Tensor) -> Tensor:
    """Terms whose sum has the gradient of SHOT-IM's loss, less its part along the logits."""
    scaled = scale_free(logits)
    return entropy(scaled) + diversity(scaled)


def opinion_entropy(logits: Tensor) -> Tensor:
    """COME: the entropy of c beliefs and an uncertainty, whose evidence is c.

    The logits' norm gets no gradient. A softmax with one more class has no overflow.
    """
    live = logits > MASKED
    scaled = F.normalize(logits * live, dim=1) * (logits.detach() * live).norm(dim=1, keepdim=True)
    scaled = scaled.where(live | logits.isnan(), MASKED)
    masses = torch.cat([scaled, live.sum(1, keepdim=True).to(scaled).log()], 1).softmax(1) + 1e-7
    return -(masses * masses.log()).sum(1)


def crowding(logits: Tensor) -> Tensor:
    """Linear terms whose gradient moves each prediction out of the other samples' classes.

    It is that of Σ_j p_j log m_j, for the others' mean m, less its regression under p on the
    logits: what a change of temperature would do, even where most classes have no chance.
    """
    chances, fixed = logits.detach().softmax(1), logits.detach()
    others = (chances.sum(0) - chances + _PRIOR_SAMPLES / logits.shape[1]).log()

    def expected(values: Tensor) -> Tensor:
        return (chances * values).sum(1, keepdim=True)

    others, fixed = others - expected(others), fixed - expected(fixed)
    slope = expected(others * fixed) / expected(fixed * fixed).clamp(min=1e-30)
    return (chances * (others - slope * fixed) * logits).sum(1)


def contrastive(views: Tensor, temperature: float) -> Tensor:
    """NT-Xent of (v, n, d) embeddings: each view must tell its siblings from all other views."""
    kinds, count, _ = views.shape
    unit = F.normalize(views.flatten(0, 1), dim=1)
    itself = torch.eye(kinds * count, dtype=torch.bool, device=views.device)
    chances = (unit @ unit.T / temperature).masked_fill(itself, -math.inf).log_softmax(1)
    by_sample = chances.masked_fill(itself, 0).view(kinds, count, kinds, count).diagonal(0, 1, 3)
    return -by_sample.sum((0, 1)) / (kinds * (kinds - 1))
