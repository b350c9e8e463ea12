"""Blurs."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from cuplot_plugin.data.corruptions.filters import Images, smooth, streak, to_bytes, zoom


def defocus_blur(x: Images, rng: Generator, radius: float, sigma: float) -> Images:
    reach, softening = (8, 1) if radius <= 8 else (int(radius), 2)
    axis = np.arange(-reach, reach + 1)
    disc = (np.hypot(axis[:, None], axis) <= radius).astype(float)
    kernel = ndimage.gaussian_filter(disc / disc.sum(), sigma, radius=softening, mode="mirror")
    return ndimage.convolve(x, kernel[None, :, :, None], mode="mirror")


def glass_blur(x: Images, rng: Generator, sigma: float, reach: int, passes: int) -> Images:
    pixels = to_bytes(smooth(x, sigma)).reshape(len(x), -1, 3)
    for _ in range(passes):
        pixels = np.take_along_axis(pixels, _glass_sources(x, rng, reach)[..., None], axis=1)
    return smooth(pixels.reshape(x.shape) / 255, sigma)


def motion_blur(x: Images, rng: Generator, radius: int, sigma: float) -> Images:
    return streak(x, radius, sigma, rng.uniform(-45, 45, len(x)))


def zoom_blur(x: Images, rng: Generator, count: int, step: float) -> Images:
    # arange's factors are a hair over such as 1.25, which rounds an enlarged side up, as published.
    factors = np.arange(1, 2, step)[:count]
    return sum((zoom(x, factor) for factor in factors), start=x) / (count + 1)


def gaussian_blur(x: Images, rng: Generator, sigma: float) -> Images:
    return smooth(x, sigma)


def _glass_sources(x: Images, rng: Generator, reach: int) -> NDArray[np.int64]:
    """(n, height · width): where each pixel's value comes from, in one pass.

    From the last pixel to the first, each takes a neighbour's value. That is a copy, not a swap,
    since the published generator's swap copies in RGB arrays.
    """
    count, height, width, _ = x.shape
    rows, columns = (np.arange(length - reach, reach, -1) for length in (height, width))
    moves = reach - 1 - rng.integers(2 * reach, size=(len(rows) * len(columns), 2, count))
    own = np.arange(height * width)
    taken = np.tile(own, (count, 1))
    taken[:, (rows[:, None] * width + columns).ravel()] += (moves[:, 0] * width + moves[:, 1]).T
    # A later pixel has its new value already. Follow such chains to their ends, by doubling.
    ends = np.maximum(taken, own)
    while not np.array_equal(ends, further := np.take_along_axis(ends, ends, axis=1)):
        ends = further
    return np.take_along_axis(taken, ends, axis=1)
