"""Augmented views of a batch. They draw from the generator they are given, so that runs repeat."""

import torch
from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import to_device

_COLOUR_JITTER = (
    ("brightness", 0.6, 1.4),
    ("contrast", 0.7, 1.3),
    ("saturation", 0.5, 1.5),
    ("hue", -0.06, 0.06),
    ("gamma", 0.7, 1.3),
)
_PIXEL_TOLERANCE = 1e-3  # A resized image may leave [0, 1] by this much.


def flip_and_shift(
    images: Tensor, generator: torch.Generator, shift: int = 2, flip: bool = True
) -> Tensor:
    """Return the images, each shifted by its own random offset and mirrored at even odds.

    The change is geometric only, so the images may be normalised in any way.

    Args:
        images: The (n, C, H, W) batch. Inputs of any other rank are returned as they are.
        generator: A CPU generator. In a method, pass `self.generator`.
        shift: The largest shift, in pixels. The edges are repeated to fill the gap.
        flip: Whether to mirror. Turn it off for digits and text.

    Example:
        >>> view = flip_and_shift(images, torch.Generator(), shift=4)
    """
    if images.dim() != 4:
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
    return torch.empty_like(images).copy_(moved.movedim(-1, 1))  # This keeps the memory format.


def strong_augment(images: Tensor, generator: torch.Generator, mild: bool = False) -> Tensor:
    """Return CoTTA's augmentation: colour jitter, an affine map, blur, a flip and noise.

    One random draw serves the whole batch.

    Args:
        images: The (n, C, H, W) batch, in RGB or grey, with pixels in [0, 1]. Others are refused.
        generator: A CPU generator. In a method, pass `self.generator`.
        mild: Use ROID's form, which reflects the edges and adds neither blur nor noise.

    Example:
        >>> view = strong_augment(images, torch.Generator())
    """
    check_pixels(images, "strong_augment")
    return augment_checked_pixels(images, generator, mild)


def augment_checked_pixels(
    images: Tensor, generator: torch.Generator, mild: bool = False
) -> Tensor:
    """Do as `strong_augment` for a batch that has passed `check_pixels`, which waits for a GPU."""
    from torchvision.transforms import InterpolationMode  # This import takes seconds.
    from torchvision.transforms.v2 import functional as F

    def uniform(least: float, most: float) -> float:
        return least + (most - least) * float(torch.rand((), generator=generator))

    height, width = images.shape[2:]
    with torch.autocast(images.device.type, enabled=False):
        view = images.float().clamp(0, 1).contiguous()
        for index in torch.randperm(len(_COLOUR_JITTER), generator=generator).tolist():
            name, least, most = _COLOUR_JITTER[index]
            view = getattr(F, f"adjust_{name}")(view, uniform(least, most))
        view = F.pad(view, [width // 2, height // 2], padding_mode="reflect" if mild else "edge")
        shift = [round(uniform(-side, side) / 16) for side in (view.shape[3], view.shape[2])]
        angle, scale = uniform(-15, 15), uniform(0.9, 1.1)
        view = F.affine(view, angle, shift, scale, [0.0], InterpolationMode.BILINEAR)
        if not mild:
            view = F.gaussian_blur(view, [5, 5], [uniform(0.001, 0.5)] * 2)
        view = F.center_crop(view, [height, width])
        if uniform(0, 1) < 0.5:
            view = view.flip(3)
        if not mild:
            noise = torch.randn(view.shape, generator=generator)
            view = view + 0.005 * to_device(noise, view.device)
    return torch.empty_like(images).copy_(view.clamp(0, 1))  # This keeps the type and the layout.


def check_pixels(images: Tensor, caller: str) -> None:
    """Refuse a batch whose colours cannot be jittered."""
    if images.dim() != 4 or images.shape[1] not in (1, 3) or not images.is_floating_point():
        raise InputError(
            f"{caller} changes colours, and got {images.dtype} of shape {tuple(images.shape)}. "
            "Give it RGB or grey float images (n, C, H, W), or use cuplot."
        )
    least, most = torch.stack(images.aminmax()).tolist()
    if least < -_PIXEL_TOLERANCE or most > 1 + _PIXEL_TOLERANCE:
        raise InputError(
            f"{caller} changes colours, so it needs pixels in [0, 1]; these go from {least:.3g} to "
            f"{most:.3g}. Normalise inside the model, or use cuplot, whose view is geometric."
        )
