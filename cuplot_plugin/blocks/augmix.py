"""Many views of one image, as MEMO and TPT make them: random crops, and AugMix on top."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.modules import at_least_float32, in_float32, to_device
from cuplot_plugin.base.options import option

_CHAINS = 3
_OPERATIONS = (
    *("autocontrast", "equalize", "posterize", "solarize"),
    *("rotate", "shear_x", "shear_y", "translate_x", "translate_y"),
)


def view_count_option() -> int:
    """Declare the key that the host has for every method that averages over views."""
    doc = "How many views CoTTA, MEMO and TPT take of an image."
    return option(32, doc, least=1, key="TEST.N_AUGMENTATIONS")


def resized_crops(image: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return `count` crops of 8% to 100% of a (C, H, W) image, enlarged and perhaps mirrored."""
    height, width = image.shape[1:]
    source, views = at_least_float32(image)[None], []
    with in_float32(image):
        for _ in range(count):
            rows, columns = _crop_size(height, width, generator)
            top, left = _below(height - rows + 1, generator), _below(width - columns + 1, generator)
            crop = source[:, :, top : top + rows, left : left + columns]
            view = F.interpolate(crop, (height, width), mode="bilinear")
            views.append(view.flip(3) if _below(2, generator) else view)
    return torch.cat(views).to(image.dtype) if views else image[None][:0]


def padded_crops(image: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return `count` copies of a (C, H, W) image, moved by up to an eighth and perhaps mirrored."""
    height, width = image.shape[1:]
    margin = max(1, min(height, width) // 8)
    padded, views = F.pad(image, [margin] * 4), []
    for _ in range(count):
        top, left = (_below(2 * margin + 1, generator) for _ in range(2))
        view = padded[:, top : top + height, left : left + width]
        views.append(view.flip(2) if _below(2, generator) else view)
    return torch.stack(views)


def augmix(views: Tensor, generator: torch.Generator) -> Tensor:
    """Return m x + (1 − m) Σ w_i chain_i(x) for each view x in [0, 1] (Hendrycks et al., 2020).

    m is uniform, w is uniform on the simplex, and a chain has one to three operations at severity
    1. These are many small operations on bytes, so they run on the CPU.
    """
    mixed = views.detach().to("cpu", torch.float32, copy=True).clamp(0, 1)
    with in_float32(mixed):
        for view in mixed:
            pixels = (255 * view).round().byte()
            weights = torch.empty(_CHAINS).exponential_(generator=generator)
            share = _uniform(0, 1, generator)
            view *= share
            for weight in (weights / weights.sum()).tolist():
                chained = pixels
                for _ in range(1 + _below(3, generator)):
                    chained = _random_operation(chained, generator)
                view.add_(chained, alpha=(1 - share) * weight / 255)
    return to_device(mixed, views.device).to(views.dtype)


def _random_operation(pixels: Tensor, generator: torch.Generator) -> Tensor:
    """Apply one of AugMix's nine operations to a uint8 image, at up to a tenth of its range."""
    from torchvision.transforms import InterpolationMode  # This import takes seconds.
    from torchvision.transforms.v2 import functional as T

    name = _OPERATIONS[_below(len(_OPERATIONS), generator)]
    level, sign = _uniform(0.01, 0.1, generator), 2 * _below(2, generator) - 1
    height, width = pixels.shape[1:]
    match name:
        case "autocontrast":
            return T.autocontrast(pixels)
        case "equalize":
            return T.equalize(pixels)
        case "posterize":
            return T.posterize(pixels, 4)
        case "solarize":
            return T.solarize(pixels, 256 - int(256 * level))
        case "rotate":
            return T.rotate(pixels, sign * int(30 * level), InterpolationMode.BILINEAR)
        case "translate_x":
            return T.crop(pixels, 0, sign * int(level * width / 3), height, width)
        case "translate_y":
            return T.crop(pixels, sign * int(level * height / 3), 0, height, width)
    degrees = math.degrees(math.atan(sign * 0.3 * level))
    shear = [degrees, 0.0] if name == "shear_x" else [0.0, degrees]
    return T.affine(pixels, 0, [0, 0], 1, shear, InterpolationMode.BILINEAR, center=[0, 0])


def _crop_size(height: int, width: int, generator: torch.Generator) -> tuple[int, int]:
    """Draw an area, and an aspect ratio from 3/4 to 4/3, until the crop fits in the image."""
    for _ in range(10):
        area = height * width * _uniform(0.08, 1, generator)
        ratio = (4 / 3) ** _uniform(-1, 1, generator)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            return rows, columns
    return height, width


def _uniform(least: float, most: float, generator: torch.Generator) -> float:
    return least + (most - least) * float(torch.rand((), generator=generator))


def _below(limit: int, generator: torch.Generator) -> int:
    return int(torch.randint(limit, (), generator=generator))
