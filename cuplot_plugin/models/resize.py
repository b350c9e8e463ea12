"""Bilinear resizing whose gradient repeats on CUDA, where torch's own is summed by atomics."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def resized(images: Tensor, side: int, antialias: bool) -> Tensor:
    """(n, C, H, W) -> (n, C, side, side). Images need a gradient behind an input filter."""
    if images.is_cuda and images.requires_grad:
        return _Resize.apply(images, side, antialias)
    return F.interpolate(images, side, mode="bilinear", antialias=antialias)


class _Resize(torch.autograd.Function):
    """Resizing is Y = R X Cᵀ, with a matrix for each axis. So the gradient is Rᵀ δ C."""

    @staticmethod
    def forward(context: Any, images: Tensor, side: int, antialias: bool) -> Tensor:
        context.axes = [_weights(n, side, antialias, images.device) for n in images.shape[2:]]
        return F.interpolate(images, side, mode="bilinear", antialias=antialias)

    @staticmethod
    def backward(context: Any, delta: Tensor) -> tuple[Tensor, None, None]:
        rows, columns = (weights.to(delta.dtype) for weights in context.axes)
        return rows.T @ delta @ columns, None, None


@cache
def _weights(before: int, after: int, antialias: bool, device: torch.device) -> Tensor:
    """(after, before): what resizing one axis makes of the identity."""
    identity = torch.eye(before, device=device)[None, None]
    return F.interpolate(identity, (after, before), mode="bilinear", antialias=antialias)[0, 0]
