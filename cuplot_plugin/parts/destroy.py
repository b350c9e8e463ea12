"""DeYO's ways of destroying the shapes in (n, C, H, W) images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.errors import InputError


def shuffle_tiles(images: Tensor, grid: int, generator: torch.Generator) -> Tensor:
    """Permute grid × grid tiles, each image in its own way."""
    if images.dim() != 4 or min(images.shape[2:]) < grid:
        raise InputError(
            f"DeYO cannot cut a batch of shape {tuple(images.shape)} into {grid} × {grid} tiles. "
            "Give it images (n, C, H, W), or lower DEYO.PATCH_LEN."
        )
    count, channels, height, width = images.shape
    tall, wide = height // grid, width // grid
    whole = _resized(images, tall * grid, wide * grid)
    tiles = whole.reshape(count, channels, grid, tall, grid, wide).permute(0, 2, 4, 1, 3, 5)
    order = torch.rand(count, grid * grid, generator=generator).argsort(1).to(images.device)
    tiles = tiles.flatten(1, 2)[torch.arange(count, device=images.device)[:, None], order]
    whole = tiles.unflatten(1, (grid, grid)).permute(0, 3, 1, 4, 2, 5).reshape(whole.shape)
    return _resized(whole, height, width)


def shuffle_pixels(images: Tensor, generator: torch.Generator) -> Tensor:
    """One permutation of the pixels for the whole batch."""
    pixels = images.flatten(2)
    order = torch.randperm(pixels.shape[2], generator=generator).to(images.device)
    return pixels[:, :, order].view(images.shape)


def occlude(images: Tensor, row: int, column: int, side: int) -> Tensor:
    """Cover a square with the image's mean colour."""
    if images.dim() != 4 or row + side > images.shape[2] or column + side > images.shape[3]:
        raise InputError(
            f"DeYO's square does not fit a batch of shape {tuple(images.shape)}. Lower "
            "DEYO.OCCLUSION_SIZE, DEYO.ROW_START and DEYO.COLUMN_START."
        )
    covered = images.clone()
    covered[:, :, row : row + side, column : column + side] = images.mean((2, 3), keepdim=True)
    return covered


def _resized(images: Tensor, height: int, width: int) -> Tensor:
    if images.shape[2:] == (height, width):
        return images
    return F.interpolate(images.float(), (height, width), mode="bilinear", antialias=True).to(
        images
    )
