"""The alternatives to the gradient criterion. Each gives costs, and the lowest is learned first."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.blocks.losses import entropy
from cuplot_plugin.curriculum.schedule import random_permutation
from cuplot_plugin.gradients.distance import LossFunction, checked_losses


@dataclass(frozen=True)
class ForwardPass:
    """What a criterion may use. None of it has a graph."""

    waiting: Tensor  # (m,): the indices of the samples that have yet to be admitted
    logits: Tensor  # (n, c)
    features: Tensor | None  # (n, r), which the criterion "feature" is sure to get
    loss_fn: LossFunction
    generator: torch.Generator | None


def _negative_margin(batch: ForwardPass) -> Tensor:
    # The zero stands in for the runner-up of a model with one class.
    top = F.pad(batch.logits[batch.waiting].softmax(1), (0, 1)).topk(2).values
    return top[:, 1] - top[:, 0]


def _prototype_distance(batch: ForwardPass) -> Tensor:
    """Return min_j ‖z_i − w_j‖₂, where w_j is the mean feature of the samples predicted as j."""
    assert batch.features is not None
    predicted = batch.logits.argmax(1)
    same_class = (predicted[:, None] == predicted).to(batch.features.dtype)
    prototypes = same_class @ batch.features / same_class.sum(1, keepdim=True)  # one per sample
    waiting = batch.features[batch.waiting]
    # Without the matrix product's rounding, samples that are their own prototype tie at 0.
    return torch.cdist(waiting, prototypes, compute_mode="donot_use_mm_for_euclid_dist").amin(1)


FORWARD_CRITERIA: dict[str, Callable[[ForwardPass], Tensor]] = {
    "confidence": lambda batch: -batch.logits[batch.waiting].log_softmax(1).amax(1),
    "entropy": lambda batch: entropy(batch.logits[batch.waiting]),
    "margin": _negative_margin,
    "feature": _prototype_distance,
    "loss": lambda b: checked_losses(b.loss_fn, b.logits, len(b.logits))[b.waiting],
    "random": lambda batch: random_permutation(batch.waiting, batch.generator),
    "sequential": lambda batch: batch.waiting,
}
CRITERIA = ("gradient", *FORWARD_CRITERIA)  # The first must watch the forward pass: see loop.py.
