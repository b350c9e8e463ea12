"""The augmentation of CoTTA, RMT and ROID. One draw serves the whole batch."""

import torch
from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import to_device

_COLOUR = (
    ("brightness", 0.6, 1.4),
    ("contrast", 0.7, 1.3),
    ("saturation", 0.5, 1.5),
    ("hue", -0.06, 0.06),
    ("gamma", 0.7, 1.3),
)
_ROUNDING = 1e-3  # by which a resized image may leave [0, 1]


def check_pixels(images: Tensor, method: str) -> None:
    if images.dim() != 4 or images.shape[1] not in (1, 3) or not images.is_floating_point():
        raise InputError(
            f"{method} changes colours, and got {images.dtype} of shape {tuple(images.shape)}. "
            "Give it RGB or grey float images (n, C, H, W), or use cuplot."
        )
    least, most = torch.stack(images.aminmax()).tolist()
    if least < -_ROUNDING or most > 1 + _ROUNDING:
        raise InputError(
            f"{method} changes colours, so it needs pixels in [0, 1]; these go from {least:.3g} to "
            f"{most:.3g}. Normalise inside the model, or use cuplot, whose view is geometric."
        )


def augment(images: Tensor, generator: torch.Generator, mild: bool = False) -> Tensor:
    """`mild` is ROID's: mirrored edges, and neither blur nor noise."""
    from torchvision.transforms import InterpolationMode  # seconds to import, and it brings Triton
    from torchvision.transforms.v2 import functional as F

    def uniform(least: float, most: float) -> float:
        return least + (most - least) * float(torch.rand((), generator=generator))

    height, width = images.shape[2:]
    with torch.autocast(images.device.type, enabled=False):
        view = images.float().clamp(0, 1).contiguous()
        for at in torch.randperm(len(_COLOUR), generator=generator).tolist():
            quality, least, most = _COLOUR[at]
            view = getattr(F, f"adjust_{quality}")(view, uniform(least, most))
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
            view = view + 0.005 * to_device(
                torch.randn(view.shape, generator=generator), view.device
            )
    return torch.empty_like(images).copy_(view.clamp(0, 1))  # in the input's type and layout
