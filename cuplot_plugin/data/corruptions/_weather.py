"""Layers laid over the image: snow, frost, fog and spatter."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from cuplot_plugin.data.corruptions._filters import SIDE, Images, smooth, streak, to_bytes, zoom

_LUMA = np.array([0.299, 0.587, 0.114])
_MUD = np.array([63, 42, 20]) / 255
_WATER = np.array([175, 238, 238]) / 255

# The statistics of 32 px crops of the published generator's five frost photographs, in 0-255
# units: mean red, green and blue; the spread of a crop's mean; the spread within a crop.
_FROST_PHOTOGRAPHS = np.array(
    [
        [76, 148, 165, 11, 14],
        [198, 202, 211, 10, 18],
        [198, 202, 212, 9, 18],
        [143, 158, 171, 10, 26],
        [102, 113, 125, 16, 34],
    ]
)
_FROST_GRAIN = 0.6  # the share of a crop's variance that differs between neighbouring pixels


def snow(x: Images, severity: int, rng: Generator) -> Images:
    mean, spread, size, cut, radius, sigma, kept = (
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    )[severity - 1]
    flakes = zoom(rng.normal(mean, spread, _layer(x)), size)
    flakes = to_bytes(flakes * (flakes >= cut)) / 255
    flakes = streak(flakes, radius, sigma, rng.uniform(-135, -45, len(x)))
    whitened = np.maximum(x, 1.5 * (x @ _LUMA)[..., None] + 0.5)
    return kept * x + (1 - kept) * whitened + flakes + flakes[:, ::-1, ::-1]


def frost(x: Images, severity: int, rng: Generator) -> Images:
    """An approximation: a random texture with the photographs' colour and grain."""
    kept, added = ((1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45))[severity - 1]
    photograph = rng.choice(_FROST_PHOTOGRAPHS, len(x))[:, None, None] / 255
    colour, between, within = np.split(photograph, [3, 4], axis=-1)
    patches = smooth(rng.normal(size=_layer(x)), 1.5, mode="wrap")
    texture = np.sqrt(1 - _FROST_GRAIN) * patches / patches.std((1, 2), keepdims=True)
    texture += np.sqrt(_FROST_GRAIN) * rng.normal(size=_layer(x))
    ice = colour + between * rng.normal(size=between.shape) + within * texture
    return kept * x + added * np.clip(ice, 0, 1)


def fog(x: Images, severity: int, rng: Generator) -> Images:
    density, decay = ((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75))[severity - 1]
    peak = x.max((1, 2, 3), keepdims=True)
    return (x + density * _plasma(len(x), decay, rng)) * peak / (peak + density)


def spatter(x: Images, severity: int, rng: Generator) -> Images:
    """Water at severities 1 to 3, whose relief is an approximation, and mud at 4 and 5."""
    mean, spread, sigma, cut, strength = (
        (0.62, 0.1, 0.7, 0.7, 0.5),
        (0.65, 0.1, 0.8, 0.7, 0.5),
        (0.65, 0.3, 1, 0.69, 0.5),
        (0.65, 0.1, 0.7, 0.69, 0.6),
        (0.65, 0.1, 0.5, 0.68, 0.6),
    )[severity - 1]
    liquid = smooth(rng.normal(mean, spread, _layer(x)), sigma)
    wet = liquid > cut
    if severity >= 4:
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


def _plasma(count: int, decay: float, rng: Generator) -> Images:
    """Wrap-around diamond-square height maps in [0, 1], each level doubling a grid's side."""
    heights = np.zeros((count, 1, 1))
    amplitude = 1.0
    while (side := heights.shape[1]) < SIDE:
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
