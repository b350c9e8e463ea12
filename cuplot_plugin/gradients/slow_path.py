"""Gradients by plain autograd. This is exact for any model, at one backward pass per sample."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.gradients.graph import graph_of, has_reentrant_checkpoint


def slow_distances(
    model: nn.Module, losses: Tensor, parameters: Sequence[Tensor], mean: bool
) -> Tensor:
    """Return ‖G − g_i‖₁ for each of the (m,) losses. Only G and one g_i are held at a time."""
    reference = flat_gradient(model, losses.sum(), parameters) / (len(losses) if mean else 1)
    gradients = (flat_gradient(model, loss, parameters) for loss in losses)
    return torch.stack([gradient.sub_(reference).abs_().sum() for gradient in gradients])


def flat_gradient(model: nn.Module, loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return the gradient of a scalar loss as one vector, and keep the graph."""
    parts = gradients_of(model, loss, parameters, retain=True)
    return at_least_float32(torch.cat([part.to_dense().flatten() for part in parts]))


def gradients_of(
    model: nn.Module, loss: Tensor, parameters: Sequence[Tensor], retain: bool = False
) -> list[Tensor]:
    """Return each parameter's gradient, which is zero if the loss does not depend on it."""
    pairs = zip(parameters, differentiate(model, loss, parameters, retain), strict=True)
    return [torch.zeros_like(p) if gradient is None else gradient for p, gradient in pairs]


def differentiate(
    model: nn.Module, loss: Tensor, parameters: Sequence[Tensor], retain: bool = True
) -> Sequence[Tensor | None]:
    """Do what `torch.autograd.grad` does, also for re-entrant checkpoints, which refuse it."""
    if not loss.requires_grad:  # The model runs all that should learn under no_grad.
        return [None] * len(parameters)
    if not has_reentrant_checkpoint(graph_of(loss)):
        return torch.autograd.grad(loss, parameters, retain_graph=retain, allow_unused=True)
    saved_grads = {parameter: parameter.grad for parameter in model.parameters()}
    try:
        model.zero_grad(set_to_none=True)
        loss.backward(retain_graph=retain)
        return [parameter.grad for parameter in parameters]
    finally:
        for parameter, grad in saved_grads.items():
            parameter.grad = grad
