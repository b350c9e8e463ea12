"""Per-sample losses. Each returns an (n,) tensor, so that a stage can select the samples it learns.

Targets are logits too, and get a gradient unless they are detached.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.modules import MASKED


def entropy(logits: Tensor) -> Tensor:
    """Return the entropy of each prediction, in nats.

    Args:
        logits: The (n, c) predictions.

    Example:
        >>> loss = entropy(logits).mean()  # Tent's loss
    """
    return cross_entropy(logits, logits)


def cross_entropy(logits: Tensor, target_logits: Tensor) -> Tensor:
    """Return −Σ_j softmax(target)_j log softmax(logits)_j for each sample.

    Args:
        logits: The (n, c) predictions.
        target_logits: The (n, c) soft labels, as logits.

    Example:
        >>> loss = cross_entropy(logits, teacher_logits).mean()
    """
    return -(target_logits.softmax(1) * logits.log_softmax(1)).sum(1)


def symmetric_cross_entropy(logits: Tensor, target_logits: Tensor) -> Tensor:
    """Return the mean of the cross-entropies in both directions, as RMT and ROID use it.

    Args:
        logits: The (n, c) predictions.
        target_logits: The (n, c) soft labels, as logits.

    Example:
        >>> loss = symmetric_cross_entropy(logits, teacher_logits).mean()
    """
    return (cross_entropy(logits, target_logits) + cross_entropy(target_logits, logits)) / 2


def hard_cross_entropy(logits: Tensor, target_logits: Tensor | None = None) -> Tensor:
    """Return the cross-entropy against the target's most likely class.

    Args:
        logits: The (n, c) predictions.
        target_logits: The (n, c) logits that give the labels. By default the predictions give
            their own, which is the loss that a curriculum scores.

    Example:
        >>> loss = hard_cross_entropy(logits, teacher_logits).mean()
    """
    labels = (logits if target_logits is None else target_logits).argmax(1, keepdim=True)
    return -logits.log_softmax(1).gather(1, labels).squeeze(1)


def diversity_loss(logits: Tensor, log_prior: Tensor | None = None) -> Tensor:
    """Return terms whose mean has the gradient of the mean prediction's negative entropy.

    Minimising them spreads the predictions over the classes, as in SHOT-IM. The mean prediction is
    held constant, so each term depends on its own sample only.

    Args:
        logits: The (n, c) predictions of the whole batch.
        log_prior: The (c,) logits of the class mix to spread them towards. By default it is even.

    Example:
        >>> loss = (entropy(logits) + diversity_loss(logits)).mean()
    """
    probs = logits.softmax(1)
    log_mean = (probs.detach().mean(0) + 1e-5).log()
    return (probs * (log_mean if log_prior is None else log_mean - log_prior)).sum(1)


def contrastive_loss(views: Tensor, temperature: float) -> Tensor:
    """Return the NT-Xent loss: each view must tell its sample's other views from all the rest.

    Args:
        views: The (v, n, d) embeddings of v views of each sample.
        temperature: The divisor of the cosines.

    Example:
        >>> loss = contrastive_loss(torch.stack([features, features.flip(1)]), 0.1).mean()
    """
    v, n, _ = views.shape
    unit = F.normalize(views.flatten(0, 1), dim=1)
    itself = torch.eye(v * n, dtype=torch.bool, device=views.device)
    log_probs = (unit @ unit.T / temperature).masked_fill(itself, -math.inf).log_softmax(1)
    same_sample = log_probs.masked_fill(itself, 0).view(v, n, v, n).diagonal(0, 1, 3)  # (v, v, n)
    return -same_sample.sum((0, 1)) / (v * (v - 1))


def come_entropy(logits: Tensor) -> Tensor:
    """Return COME's entropy (Zhang et al., 2025), which is over c beliefs and an uncertainty.

    The uncertainty is one more class, whose evidence is c. The logits' norm gets no gradient.
    """
    is_allowed = logits > MASKED
    scaled = _detach_norm(logits * is_allowed).where(is_allowed | logits.isnan(), MASKED)
    uncertainty = is_allowed.sum(1, keepdim=True).to(scaled).log()
    masses = torch.cat([scaled, uncertainty], 1).softmax(1) + 1e-7
    return -(masses * masses.log()).sum(1)


def detach_scale(logits: Tensor) -> Tensor:
    """Return the (n, c) centred logits, with no gradient in their own direction.

    A loss of these cannot fall by making every prediction more confident.
    """
    is_allowed = logits > MASKED
    mean = (logits * is_allowed).sum(1, keepdim=True) / is_allowed.sum(1, keepdim=True)
    return _detach_norm((logits - mean) * is_allowed).where(is_allowed | logits.isnan(), MASKED)


def _detach_norm(rows: Tensor) -> Tensor:
    return F.normalize(rows, dim=1) * rows.detach().norm(dim=1, keepdim=True)
