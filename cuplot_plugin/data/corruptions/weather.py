"""Layers laid over the image: snow, frost, fog and spatter."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from cuplot_plugin.data.corruptions.constants import Ice
from cuplot_plugin.data.corruptions.filters import Images, smooth, streak, to_bytes, zoom

_LUMA = np.array([0.299, 0.587, 0.114])
_MUD = np.array([63, 42, 20]) / 255
_WATER = np.array([175, 238, 238]) / 255


def snow(
    x: Images,
    rng: Generator,
    mean: float,
    spread: float,
    size: float,
    cut: float,
    radius: int,
    sigma: float,
    kept: float,
) -> Images:
    flakes = zoom(rng.normal(mean, spread, _layer(x)), size)
    flakes = to_bytes(flakes * (flakes >= cut)) / 255
    flakes = streak(flakes, radius, sigma, rng.uniform(-135, -45, len(x)))
    whitened = np.maximum(x, 1.5 * (x @ _LUMA)[..., None] + 0.5)
    return kept * x + (1 - kept) * whitened + flakes + flakes[:, ::-1, ::-1]


def frost(x: Images, rng: Generator, kept: float, added: float, ice: Ice) -> Images:
    """An approximation: a random texture with the photographs' colour and grain."""
    photograph = rng.choice(np.array(ice.photographs), len(x))[:, None, None] / 255
    colour, between, within = np.split(photograph, [3, 4], axis=-1)
    texture = np.zeros(_layer(x))
    for sigma, share in ice.patches.items():
        patches = smooth(rng.normal(size=_layer(x)), sigma, mode="wrap")
        if 8 * sigma > min(x.shape[1:3]):  # then the mean dwarfs the spread that we divide by
            patches -= patches.mean((1, 2), keepdims=True)
        texture += np.sqrt(share) * patches / patches.std((1, 2), keepdims=True)
    texture += np.sqrt(1 - sum(ice.patches.values())) * rng.normal(size=_layer(x))
    layer = colour + between * rng.normal(size=between.shape) + within * texture
    return kept * x + added * np.clip(layer, 0, 1)


def fog(x: Images, rng: Generator, density: float, decay: float) -> Images:
    peak, (height, width) = x.max((1, 2, 3), keepdims=True), x.shape[1:3]
    plasma = _plasma(len(x), min(height, width), decay, rng)
    plasma = plasma.take(range(height), 1, mode="wrap").take(range(width), 2, mode="wrap")
    return (x + density * plasma) * peak / (peak + density)


def spatter(
    x: Images,
    rng: Generator,
    mean: float,
    spread: float,
    sigma: float,
    cut: float,
    strength: float,
    kind: str,
) -> Images:
    """Mud, or water, whose relief is an approximation."""
    liquid = smooth(rng.normal(mean, spread, _layer(x)), sigma)
    wet = liquid > cut
    if kind == "mud":
        mud = smooth(wet.astype(float), strength)
        mud *= mud >= 0.8
        return (1 - mud) * x + mud * _MUD
    # Each drop is lit from one corner: its depth, plus the slope of that depth along the diagonal.
    depth = smooth(np.stack([ndimage.distance_transform_edt(drops) for drops in wet]), 1)
    slope = np.gradient(depth, axis=1) + np.gradient(depth, axis=2)
    water = liquid * wet * np.maximum(depth + slope, 0)
    return x + strength * _WATER * water / np.maximum(water.max((1, 2), keepdims=True), 1e-12)


def _layer(x: Images) -> tuple[int, ...]:
    return (*x.shape[:3], 1)


def _plasma(count: int, least_side: int, decay: float, rng: Generator) -> Images:
    """Wrap-around diamond-square height maps in [0, 1], each level doubling a grid's side."""
    heights = np.zeros((count, 1, 1))
    amplitude = 1.0
    while (side := heights.shape[1]) < least_side:
        noise = rng.uniform(-amplitude, amplitude, (3, *heights.shape))
        across, down = _pair(heights, -1, axis=2), _pair(heights, -1, axis=1)
        centres = _pair(across, -1, axis=1) / 4 + noise[0]
        finer = np.empty((count, 2 * side, 2 * side))
        finer[:, 0::2, 0::2] = heights
        finer[:, 1::2, 1::2] = centres
        finer[:, 0::2, 1::2] = (across + _pair(centres, 1, axis=1)) / 4 + noise[1]
        finer[:, 1::2, 0::2] = (down + _pair(centres, 1, axis=2)) / 4 + noise[2]
        heights, amplitude = finer, amplitude / decay**2
    heights -= heights.min((1, 2), keepdims=True)
    return (heights / heights.max((1, 2), keepdims=True))[..., None]


def _pair(grid: Images, shift: int, axis: int) -> Images:
    """Each value plus its neighbour's: the next for a shift of -1, the one before for 1."""
    return grid + np.roll(grid, shift, axis)
