"""The corruptions by name, and the function that applies one to uint8 images."""

import zlib
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cuplot_plugin.data.corruptions import blur, digital, noise, weather
from cuplot_plugin.data.corruptions.constants import CONSTANTS
from cuplot_plugin.data.corruptions.filters import Images, to_bytes

CORRUPTIONS: dict[str, Callable[..., Images]] = {
    function.__name__: function
    for function in (
        noise.gaussian_noise,
        noise.shot_noise,
        noise.impulse_noise,
        blur.defocus_blur,
        blur.glass_blur,
        blur.motion_blur,
        blur.zoom_blur,
        weather.snow,
        weather.frost,
        weather.fog,
        digital.brightness,
        digital.contrast,
        digital.elastic_transform,
        digital.pixelate,
        digital.jpeg_compression,
        # The last four are held out from the benchmark, for tuning.
        noise.speckle_noise,
        blur.gaussian_blur,
        weather.spatter,
        digital.saturate,
    )
}
BENCHMARK, HELD_OUT = tuple(CORRUPTIONS)[:15], tuple(CORRUPTIONS)[15:]
CLEAN = "clean"  # This names the uncorrupted images, where a stream has them as a domain.
APPROXIMATED = ("frost", "spatter")
SEVERITIES = (1, 2, 3, 4, 5)
_CHUNK = 250  # This many images are corrupted at a time. Changing it changes what a seed gives.


def corrupt(
    images: NDArray[np.uint8],
    name: str,
    severity: int,
    seed: int,
    constants: str = "cifar",
    part: int = 0,
) -> NDArray[np.uint8]:
    """Return a corrupted copy of (n, height, width, 3) images, whose sides are at least 8 px.

    Each name and severity draws from its own random generator. A caller that corrupts one data set
    in several calls numbers them with `part`, so that each gets other noise.
    """
    entropy = [seed, zlib.crc32(name.encode()), severity]
    if part:
        entropy.append(part)
    rng = np.random.default_rng(entropy)
    arguments = CONSTANTS[constants][name][severity - 1]
    chunks = (images[start : start + _CHUNK] / 255 for start in range(0, len(images), _CHUNK))
    return np.concatenate([to_bytes(CORRUPTIONS[name](x, rng, *arguments)) for x in chunks])
