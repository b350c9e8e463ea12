"""The slow, exact path: one backward pass per sample, holding G and one g_i at a time."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from cuplot_plugin.base.modules import at_least_float32

Differentiate = Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor | None]]


def one_by_one(
    losses: Tensor, parameters: Sequence[Tensor], mean: bool, differentiate: Differentiate
) -> Tensor:
    """‖G − g_i‖₁ over `parameters`, for each of the (m,) losses."""
    gradient = partial(flat_gradient, parameters, differentiate)
    reference = gradient(losses.sum()) / (len(losses) if mean else 1)
    return torch.stack([gradient(loss).sub_(reference).abs_().sum() for loss in losses])


def flat_gradient(
    parameters: Sequence[Tensor], differentiate: Differentiate, loss: Tensor
) -> Tensor:
    pairs = zip(parameters, differentiate(loss, parameters), strict=True)
    parts = [(torch.zeros_like(p) if g is None else g.to_dense()).flatten() for p, g in pairs]
    return at_least_float32(torch.cat(parts))


def by_autograd(loss: Tensor, parameters: Sequence[Tensor]) -> Sequence[Tensor | None]:
    return torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)


def by_accumulation(
    owners: Sequence[Tensor], loss: Tensor, parameters: Sequence[Tensor]
) -> Sequence[Tensor | None]:
    """For re-entrant checkpointing, which allows `backward` only. Keeps the `.grad` of `owners`."""
    kept = [owner.grad for owner in owners]
    try:
        for owner in owners:
            owner.grad = None
        loss.backward(retain_graph=True)
        return [parameter.grad for parameter in parameters]
    finally:
        for owner, grad in zip(owners, kept, strict=True):
            owner.grad = grad
