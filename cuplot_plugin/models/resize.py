"""Bilinear resizing with a deterministic gradient on CUDA, where torch's own uses atomic adds."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def resized(images: Tensor, size: int | tuple[int, int], antialias: bool) -> Tensor:
    """Resize images of shape (n, C, H, W) to a height and width, or to a square."""
    size = (size, size) if isinstance(size, int) else size
    if images.is_cuda and images.requires_grad:  # They do when a trained filter has made them.
        return _Resize.apply(images, size, antialias)
    return F.interpolate(images, size, mode="bilinear", antialias=antialias)


class _Resize(torch.autograd.Function):
    """Resizing is Y = R X Cᵀ, with a matrix for each axis. So the gradient is Rᵀ (∂L/∂Y) C."""

    @staticmethod
    def forward(context: Any, images: Tensor, size: tuple[int, int], antialias: bool) -> Tensor:
        context.matrices = [
            _axis_matrix(length, new_length, antialias, images.device)
            for length, new_length in zip(images.shape[2:], size, strict=True)
        ]
        return F.interpolate(images, size, mode="bilinear", antialias=antialias)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        rows, columns = (matrix.to(grad.dtype) for matrix in context.matrices)
        return rows.T @ grad @ columns, None, None


@cache
def _axis_matrix(length: int, new_length: int, antialias: bool, device: torch.device) -> Tensor:
    """Return the (new_length, length) matrix that resizes one axis, by resizing the identity."""
    identity = torch.eye(length, device=device)[None, None]
    return F.interpolate(identity, (new_length, length), mode="bilinear", antialias=antialias)[0, 0]
