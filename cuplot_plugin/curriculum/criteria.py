"""Criteria: each gives the waiting samples a cost, and the lowest is learned first."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.losses import entropy
from cuplot_plugin.curriculum.schedule import permutation
from cuplot_plugin.gradients.distance import LossFunction, checked_losses


@dataclass(frozen=True)
class Evidence:
    """What a forward pass gives a criterion."""

    waiting: Tensor  # (m,) indices of the samples not yet admitted, in arrival order
    logits: Tensor  # (n, c), without gradient
    features: Tensor | None  # (n, r); given to the criterion "feature"
    loss_fn: LossFunction
    generator: torch.Generator | None


def _margin(evidence: Evidence) -> Tensor:
    # The zero stands in for the runner-up of a model with one class.
    top = F.pad(evidence.logits[evidence.waiting].softmax(1), (0, 1)).topk(2).values
    return top[:, 1] - top[:, 0]


def _feature(evidence: Evidence) -> Tensor:
    """min_j ‖z_i − w_j‖₂, with w_j the mean feature of the batch's samples predicted as j."""
    assert evidence.features is not None
    predicted = evidence.logits.argmax(1)
    together = (predicted[:, None] == predicted).to(evidence.features.dtype)
    prototypes = together @ evidence.features / together.sum(1, keepdim=True)  # one per sample
    waiting = evidence.features[evidence.waiting]
    # Without the matrix product's rounding, samples that are their own prototype tie at 0.
    return torch.cdist(waiting, prototypes, compute_mode="donot_use_mm_for_euclid_dist").amin(1)


FORWARD_CRITERIA: dict[str, Callable[[Evidence], Tensor]] = {
    "confidence": lambda e: -e.logits[e.waiting].log_softmax(1).amax(1),
    "entropy": lambda e: entropy(e.logits[e.waiting]),
    "margin": _margin,
    "feature": _feature,
    "loss": lambda e: checked_losses(e.loss_fn, e.logits, len(e.logits))[e.waiting],
    "random": lambda e: permutation(e.waiting, e.generator),
    "sequential": lambda e: e.waiting,
}
CRITERIA = ("gradient", *FORWARD_CRITERIA)  # the gradient's needs the forward pass watched
