"""Finding the `Framing` that an image processor amounts to, from its output for a few probes.

Each family of processors names its sizes differently, and some compute them in their code.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor

from cuplot_plugin.models.framing import INTERPOLATIONS, Framing, Size

Process = Callable[[Tensor], Tensor]


def fit_framing(process: Process, size: Size) -> Framing:
    """Return the nearest `Framing` to `process`, which maps uint8 images to those of `size`."""
    height, width = size
    rows = _estimate_width(lambda image: process(image.mT).mT, (width, height))
    columns = _estimate_width(process, size)
    if height == width:
        resizes = [(length, length) for length in _near(columns)]
    else:
        resizes = list(product(_near(rows), _near(columns)))
        resizes += [(length, length) for length in _near(min(rows, columns))]  # The shorter side.

    generator = torch.Generator().manual_seed(0)
    # The second probe is cropped by 4k + 3 pixels, whose half shows how the margin is rounded.
    shapes = [(3, 203, 150), (3, resizes[0][0], width + 4 * (columns // 4) + 3)]
    if height != width:  # A probe that is too wide shows one of two lengths, and this the other.
        shapes.append((3, 2 * height + 3, width))
    probes = [torch.randint(256, shape, generator=generator, dtype=torch.uint8) for shape in shapes]
    outputs = [process(probe).float() for probe in probes]

    def misfit(framing: Framing) -> float:
        pairs = zip(map(framing, probes), outputs, strict=True)
        return sum(float((ours - theirs).abs().mean()) for ours, theirs in pairs)

    modes: list[tuple[bool, tuple[int, ...]]] = [(True, ()), (False, ())]
    if fill := _border_colour(process, size):
        modes.append((False, fill))
    settings = product(resizes, modes, INTERPOLATIONS, (False, True))
    candidates = (
        Framing.of_size(size, resize, squash, interpolation, rounds_down, fill)
        for resize, (squash, fill), interpolation, rounds_down in settings
    )
    return min(candidates, key=misfit)


def _near(estimate: int) -> tuple[int, int, int]:
    return estimate, estimate + 1, max(1, estimate - 1)


def _estimate_width(process: Process, size: Size) -> int:
    """Return the width that an image of the output's proportions is resized to, before its crop."""
    height, width = size
    # Each pixel of the probe holds its column.
    ramp = torch.arange(256, dtype=torch.uint8).expand(3, round(256 * height / width), 256)
    inner = np.arange(width // 8, width - width // 8)  # The edges may be padded.
    columns_per_pixel, _ = np.polyfit(inner, process(ramp)[0, height // 2].numpy()[inner], 1)
    return round(256 / columns_per_pixel) if columns_per_pixel * width > 32 else width


def _border_colour(process: Process, size: Size) -> tuple[int, ...]:
    """Return the colour that appears above an image that is too wide, or () if none does."""
    height, width = size
    colour = torch.tensor([7, 201, 93], dtype=torch.uint8)
    probe = colour.view(3, 1, 1).expand(3, height, 3 * width)
    top = process(probe)[:, 0, width // 2]
    return tuple(top.tolist()) if (top.int() - colour).abs().max() > 2 else ()
