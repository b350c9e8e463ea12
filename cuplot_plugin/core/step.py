"""The one update step: zero, backward, loss scaling, the non-finite guard, step."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def take_step(loss: Tensor, optimizer: torch.optim.Optimizer, scaler: Any, clip: float = 0) -> bool:
    """Whether the step was taken. The check is the only place where a stage waits for the GPU.

    `clip` is the gradient's greatest norm, or 0 for any.
    """
    with torch.autocast(loss.device.type, enabled=False):
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        finite = has_finite_gradients(optimizer)
        if finite:
            if clip:
                torch.nn.utils.clip_grad_norm_(_with_gradients(optimizer), clip)
            if optimizer.defaults.get("fused"):
                _match_strides(_with_gradients(optimizer))
            optimizer.step()
        # A scaled gradient overflows now and then by design: that is how the scale is found.
        elif not (scaler.is_enabled() and loss.isfinite()):
            warn_of_skip()
        scaler.update()
        optimizer.zero_grad()
    return finite


@contextmanager
def rates_divided(optimizer: torch.optim.Optimizer, steps: int) -> Iterator[None]:
    """But for a group that is marked as stepping "once" in a batch."""
    groups = [group for group in optimizer.param_groups if steps > 1 and not group.get("once")]
    rates = [group["lr"] for group in groups]
    for group in groups:
        group["lr"] = group["lr"] / steps
    try:
        yield
    finally:
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate


def has_finite_gradients(optimizer: torch.optim.Optimizer) -> bool:
    gradients = [parameter.grad for parameter in _with_gradients(optimizer)]
    if not gradients:
        return True
    # Squares, as in Adam: a gradient that is finite but would overflow there is caught too.
    norms = [norm.to(gradients[0].device) for norm in torch._foreach_norm(gradients)]
    return bool(torch.stack(norms).float().square().isfinite().all())


def warn_of_skip() -> None:
    warnings.warn(
        "An update was skipped because its gradient was not finite. Check the scale of the "
        "inputs, or lower the learning rate.",
        RuntimeWarning,
        stacklevel=3,
    )


def _with_gradients(optimizer: torch.optim.Optimizer) -> list[Any]:
    return [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]


def _match_strides(parameters: list[Any]) -> None:
    """Before torch 2.5, a fused step compares strides even along axes of length 1.

    Those of a 1 × 1 convolution's gradient differ from its weight's after channels-last input.
    """
    for parameter in parameters:
        if parameter.grad.stride() != parameter.stride():
            parameter.grad = torch.empty_like(parameter).copy_(parameter.grad)
