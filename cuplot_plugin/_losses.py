"""Per-sample losses: each takes (n, c) logits and returns (n,)."""

from torch import Tensor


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
