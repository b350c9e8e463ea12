"""The augmented view. It is geometric, so it does not matter how the images are normalised."""

import torch
from torch import Tensor

from cuplot_plugin.base.modules import to_device


def flip_and_shift(images: Tensor, flip: bool, shift: int, generator: torch.Generator) -> Tensor:
    """Each of (n, C, H, W) images at its own offset, edges repeated, and mirrored at even odds."""
    if images.dim() != 4:  # not images: there is no geometry to change
        return images
    count, _, height, width = images.shape
    down, right = torch.randint(-shift, shift + 1, (2, count, 1), generator=generator)
    rows = (torch.arange(height) + down).clamp(0, height - 1)
    columns = (torch.arange(width) + right).clamp(0, width - 1)
    if flip:
        columns = columns.where(torch.rand(count, 1, generator=generator) < 0.5, columns.flip(1))
    image = torch.arange(count, device=images.device)[:, None, None]
    rows, columns = to_device(rows, images.device), to_device(columns, images.device)
    moved = images.movedim(1, -1)[image, rows[:, :, None], columns[:, None, :]]
    return torch.empty_like(images).copy_(moved.movedim(-1, 1))  # in the input's memory format
