"""The corruptions that lay a random layer over the image: snow, frost, fog and spatter."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from cuplot_plugin.data.corruptions.constants import FrostStatistics
from cuplot_plugin.data.corruptions.filters import Images, smooth, streak, to_bytes, zoom

_LUMA = np.array([0.299, 0.587, 0.114])
_MUD = np.array([63, 42, 20]) / 255
_WATER = np.array([175, 238, 238]) / 255


def snow(
    x: Images,
    rng: Generator,
    mean: float,
    std: float,
    size: float,
    threshold: float,
    radius: int,
    sigma: float,
    kept: float,
) -> Images:
    """Whiten the image, and add flakes of thresholded noise that are enlarged and streaked."""
    flakes = zoom(rng.normal(mean, std, _layer_shape(x)), size)
    flakes = to_bytes(np.where(flakes >= threshold, flakes, 0)) / 255
    flakes = streak(flakes, radius, sigma, rng.uniform(-135, -45, len(x)))
    whitened = np.maximum(x, 1.5 * (x @ _LUMA)[..., None] + 0.5)
    return kept * x + (1 - kept) * whitened + flakes + flakes[:, ::-1, ::-1]


def frost(x: Images, rng: Generator, kept: float, added: float, ice: FrostStatistics) -> Images:
    """Approximate frost by a random texture with the published photographs' colour and grain."""
    photograph = rng.choice(np.array(ice.photographs), len(x))[:, None, None] / 255
    colour, between, within = np.split(photograph, [3, 4], axis=-1)
    texture = np.zeros(_layer_shape(x))
    for sigma, share in ice.scales.items():
        patches = smooth(rng.normal(size=_layer_shape(x)), sigma, mode="wrap")
        if 8 * sigma > min(x.shape[1:3]):  # The mean would dwarf the deviation that we divide by.
            patches -= patches.mean((1, 2), keepdims=True)
        texture += np.sqrt(share) * patches / patches.std((1, 2), keepdims=True)
    texture += np.sqrt(1 - sum(ice.scales.values())) * rng.normal(size=_layer_shape(x))
    layer = colour + between * rng.normal(size=between.shape) + within * texture
    return kept * x + added * np.clip(layer, 0, 1)


def fog(x: Images, rng: Generator, density: float, decay: float) -> Images:
    """Add a fractal cloud, and rescale so that no pixel exceeds the image's brightest."""
    peak = x.max((1, 2, 3), keepdims=True)
    height, width = x.shape[1:3]
    plasma = _plasma(len(x), min(height, width), decay, rng)
    plasma = plasma.take(range(height), 1, mode="wrap").take(range(width), 2, mode="wrap")
    return (x + density * plasma) * peak / (peak + density)


def spatter(
    x: Images,
    rng: Generator,
    mean: float,
    std: float,
    sigma: float,
    threshold: float,
    strength: float,
    kind: str,
) -> Images:
    """Add drops of mud or of water. The water's relief is an approximation."""
    liquid = smooth(rng.normal(mean, std, _layer_shape(x)), sigma)
    wet = liquid > threshold
    if kind == "mud":
        mud = smooth(wet.astype(float), strength)
        mud[mud < 0.8] = 0
        return (1 - mud) * x + mud * _MUD
    # A drop is lit from one corner, so its brightness is its depth plus the diagonal slope.
    depth = smooth(np.stack([ndimage.distance_transform_edt(drops) for drops in wet]), 1)
    slope = np.gradient(depth, axis=1) + np.gradient(depth, axis=2)
    water = np.where(wet, liquid, 0) * np.maximum(depth + slope, 0)
    return x + strength * _WATER * water / np.maximum(water.max((1, 2), keepdims=True), 1e-12)


def _layer_shape(x: Images) -> tuple[int, ...]:
    return (*x.shape[:3], 1)


def _plasma(count: int, min_side: int, decay: float, rng: Generator) -> Images:
    """Return periodic diamond-square height maps in [0, 1]. Each level doubles the side."""
    heights = np.zeros((count, 1, 1))
    amplitude = 1.0
    while (side := heights.shape[1]) < min_side:
        noise = rng.uniform(-amplitude, amplitude, (3, *heights.shape))
        across = _add_neighbour(heights, -1, axis=2)
        down = _add_neighbour(heights, -1, axis=1)
        centres = _add_neighbour(across, -1, axis=1) / 4 + noise[0]
        finer = np.empty((count, 2 * side, 2 * side))
        finer[:, 0::2, 0::2] = heights
        finer[:, 1::2, 1::2] = centres
        finer[:, 0::2, 1::2] = (across + _add_neighbour(centres, 1, axis=1)) / 4 + noise[1]
        finer[:, 1::2, 0::2] = (down + _add_neighbour(centres, 1, axis=2)) / 4 + noise[2]
        heights, amplitude = finer, amplitude / decay**2
    heights -= heights.min((1, 2), keepdims=True)
    return (heights / heights.max((1, 2), keepdims=True))[..., None]


def _add_neighbour(grid: Images, shift: int, axis: int) -> Images:
    """Add to each value the next one for a shift of -1, or the previous one for 1."""
    return grid + np.roll(grid, shift, axis)
