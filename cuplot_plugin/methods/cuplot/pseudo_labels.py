"""Pseudo-labels from class prototypes (the paper's Eq. 8 and 9). Each is returned as logits."""

import torch.nn.functional as F
from torch import Tensor

_SHARPNESS = 2  # A label that is no sharper than the prediction would teach it nothing.


def mixed_labels(
    z: Tensor, prototypes: Tensor, logits: Tensor, temperature: float, head_weight: float
) -> Tensor:
    """Return 2 [h log p_head + (1 − h) log p_prototype], for (n, r) features of unit L2 norm."""
    log_p_prototype = (centred_cosines(z, prototypes) / temperature).log_softmax(1)
    return _SHARPNESS * log_p_prototype.lerp(logits.log_softmax(1), head_weight)


def centred_cosines(z: Tensor, prototypes: Tensor) -> Tensor:
    """Return the (n, c) similarities of features and prototypes. A class without one gets 0."""
    # Features after a ReLU all point much the same way. Centring leaves what tells them apart.
    centre = z.mean(0)
    cosines = F.normalize(z - centre) @ F.normalize(prototypes - centre).T
    return cosines.where(prototypes.any(1), 0)


def printed_labels(z: Tensor, prototypes: Tensor, temperature: float) -> Tensor:
    """Return Eq. 8 as printed, for (n, r) features of unit L1 norm. The head has no part in it."""
    return (z @ prototypes.T / temperature).log_softmax(1)
