"""Finding the `Framing` that an image processor amounts to, from its output for a few probes.

Each family of processors names its sizes differently, and some compute them in their code.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor

from cuplot_plugin.models.framing import INTERPOLATIONS, Framing


def fit_framing(process: Callable[[Tensor], Tensor], side: int) -> Framing:
    """Return the nearest `Framing` to `process`, which maps uint8 images to squares of `side`."""
    estimate = _estimate_resize(process, side)
    generator = torch.Generator().manual_seed(0)
    # The second probe is cropped by 4k + 3 pixels, whose half shows how the margin is rounded.
    shapes = (3, 203, 150), (3, estimate, side + 4 * (estimate // 4) + 3)
    probes = [torch.randint(256, shape, generator=generator, dtype=torch.uint8) for shape in shapes]
    outputs = [process(probe).float() for probe in probes]

    def misfit(framing: Framing) -> float:
        pairs = zip(map(framing, probes), outputs, strict=True)
        return sum(float((ours - theirs).abs().mean()) for ours, theirs in pairs)

    sizes = (estimate, estimate + 1, max(1, estimate - 1))
    settings = product(sizes, (True, False), INTERPOLATIONS, (False, True))
    return min((Framing(side, *values) for values in settings), key=misfit)


def _estimate_resize(process: Callable[[Tensor], Tensor], side: int) -> int:
    """Return the length that a square is resized to. Each pixel of the probe holds its column."""
    ramp = torch.arange(256, dtype=torch.uint8).expand(3, 256, 256)
    inner = np.arange(side // 8, side - side // 8)  # The edges may be padded.
    columns_per_pixel, _ = np.polyfit(inner, process(ramp)[0, side // 2].numpy()[inner], 1)
    return round(256 / columns_per_pixel) if columns_per_pixel * side > 32 else side
