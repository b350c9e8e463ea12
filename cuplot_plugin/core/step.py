"""The one update step, which every method, the host's hook and training share."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

Gradients = Mapping[Tensor, Tensor | None]  # by parameter


def take_step(
    optimizer: Optimizer,
    loss: Tensor | None,
    gradients: Gradients | None = None,
    scaler: Any = None,
    max_norm: float = 0,
) -> bool:
    """Update the parameters, unless their gradient is not finite. Return whether they were updated.

    Args:
        optimizer: It holds the parameters. Their `.grad` is None before and after.
        loss: What to minimise, or None if there are only `gradients`.
        gradients: These were computed elsewhere, and are added to those of the loss.
        scaler: A `torch.GradScaler`, for a loss that was computed in float16.
        max_norm: The norm that the gradient is clipped to, or 0 for no clipping.
    """
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    with torch.autocast(parameters[0].device.type, enabled=False):
        optimizer.zero_grad()
        if loss is not None and scaler is not None:
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            scaler.update()
        elif loss is not None:
            loss.backward()
        for parameter, gradient in (gradients or {}).items():
            if gradient is not None:
                earlier = 0 if parameter.grad is None else parameter.grad
                parameter.grad = (earlier + gradient.detach()).to(parameter)
        parameters = [parameter for parameter in parameters if parameter.grad is not None]
        is_finite = has_finite_gradients(optimizer)  # A step waits for the GPU here only.
        if is_finite:
            if max_norm:
                torch.nn.utils.clip_grad_norm_(parameters, max_norm)
            if optimizer.defaults.get("fused"):
                _match_strides(parameters)
            optimizer.step()
        # A scaled gradient overflows now and then by design, since that is how the scale is found.
        elif scaler is None or loss is None or not loss.isfinite():
            warn_of_skipped_step()
        optimizer.zero_grad()
    return is_finite


@contextmanager
def scaled_learning_rates(optimizer: Optimizer, scale: float) -> Iterator[None]:
    """Multiply the learning rates inside the block, except those of groups that step only once."""
    groups = [group for group in optimizer.param_groups if not group.get("steps_once_per_batch")]
    originals = [(group, group["lr"]) for group in groups if scale != 1]
    for group, lr in originals:
        group["lr"] = lr * scale
    try:
        yield
    finally:
        for group, lr in originals:
            group["lr"] = lr


def has_finite_gradients(optimizer: Optimizer) -> bool:
    """Return whether the gradients' squares are finite, since Adam would overflow on them."""
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if not gradients:
        return True
    norms = [norm.to(gradients[0].device) for norm in torch._foreach_norm(gradients)]
    return bool(torch.stack(norms).float().square().isfinite().all())


def warn_of_skipped_step() -> None:
    warnings.warn(
        "An update was skipped because its gradient was not finite. Check the scale of the "
        "inputs, or lower the learning rate.",
        RuntimeWarning,
        stacklevel=3,
    )


def _match_strides(parameters: list[Any]) -> None:
    """Give each gradient its parameter's strides, which a fused step needs before torch 2.5.

    After channels-last input, a 1 × 1 convolution's gradient differs along its axes of length 1.
    """
    for parameter in parameters:
        if parameter.grad.stride() != parameter.stride():
            parameter.grad = torch.empty_like(parameter).copy_(parameter.grad)
