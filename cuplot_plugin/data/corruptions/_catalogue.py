"""The corruptions by name."""

import zlib
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cuplot_plugin.data.corruptions import _blur, _digital, _noise, _weather
from cuplot_plugin.data.corruptions._constants import CONSTANTS
from cuplot_plugin.data.corruptions._filters import Images, to_bytes

CORRUPTIONS: dict[str, Callable[..., Images]] = {
    function.__name__: function
    for function in (
        _noise.gaussian_noise,
        _noise.shot_noise,
        _noise.impulse_noise,
        _blur.defocus_blur,
        _blur.glass_blur,
        _blur.motion_blur,
        _blur.zoom_blur,
        _weather.snow,
        _weather.frost,
        _weather.fog,
        _digital.brightness,
        _digital.contrast,
        _digital.elastic_transform,
        _digital.pixelate,
        _digital.jpeg_compression,
        # Held out from the benchmark, for tuning.
        _noise.speckle_noise,
        _blur.gaussian_blur,
        _weather.spatter,
        _digital.saturate,
    )
}
BENCHMARK, HELD_OUT = tuple(CORRUPTIONS)[:15], tuple(CORRUPTIONS)[15:]
APPROXIMATED = ("frost", "spatter")
SEVERITIES = (1, 2, 3, 4, 5)
_CHUNK = 250  # images at a time; part of what a seed means


def corrupt(
    images: NDArray[np.uint8],
    name: str,
    severity: int,
    seed: int,
    constants: str = "cifar",
    part: int = 0,
) -> NDArray[np.uint8]:
    """Corrupt (n, height, width, 3) images, of at least 8 px.

    Each name and severity draws from a generator of its own, and so does each `part` of a set.
    """
    rng = np.random.default_rng([seed, zlib.crc32(name.encode()), severity, *[part] * bool(part)])
    row = CONSTANTS[constants][name][severity - 1]
    chunks = (images[start : start + _CHUNK] / 255 for start in range(0, len(images), _CHUNK))
    return np.concatenate([to_bytes(CORRUPTIONS[name](x, rng, *row)) for x in chunks])
