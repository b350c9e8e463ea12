"""Random images with the spectrum of photographs, and shifts of them."""

import torch
import torch.nn.functional as F


def photos(count, seed=0, side=32):
    """Return noise whose power falls with frequency, with its own contrast and colour."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(count, *shape, generator=generator)

    images = 0.45 + 0.08 * normal(3, 1, 1)
    for cells in (2, 4, 8, 16, side):
        layer = (normal(1, cells, cells) + 0.3 * normal(3, cells, cells)) * (
            0.3 * normal(1, 1, 1)
        ).exp()
        images = images + F.interpolate(layer, side, mode="bicubic") * 0.15 / cells**0.7
    return images


def noisy(images, seed=0):
    return images + 0.1 * torch.randn(images.shape, generator=torch.Generator().manual_seed(seed))


def dim(images):
    return images * torch.tensor([0.35, 0.3, 0.25]).view(3, 1, 1)
