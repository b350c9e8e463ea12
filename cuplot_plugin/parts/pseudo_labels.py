"""Pseudo-labels from prototypes and the head (Eq. 8 and 9). They are returned as logits."""

import torch.nn.functional as F
from torch import Tensor


def normalise(features: Tensor, similarity: str) -> Tensor:
    """Eq. 9: z, of unit L1 norm as printed, or of unit L2 norm for the cosine."""
    return F.normalize(features, p=1 if similarity == "l1" else 2, dim=1)


def similarities(z: Tensor, prototypes: Tensor, similarity: str) -> Tensor:
    """(n, c), between the whole batch's z and the prototypes. A class without one gets 0."""
    if similarity == "l1":
        return z @ prototypes.T
    # Features after a ReLU all point much the same way; centring leaves what tells them apart.
    centre = z.mean(0)
    cosines = F.normalize(z - centre, dim=1) @ F.normalize(prototypes - centre, dim=1).T
    return cosines * prototypes.any(1)


def mix(
    head_logits: Tensor, prototype_logits: Tensor, head_weight: float, sharpen: float
) -> Tensor:
    """s [h log p_head + (1 − h) log p_prototype]. With h = 0 and s = 1, its softmax is Eq. 8."""
    return sharpen * prototype_logits.log_softmax(1).lerp(head_logits.log_softmax(1), head_weight)
