"""The blurs: defocus, glass, motion, zoom and Gaussian."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from cuplot_plugin.data.corruptions.filters import Images, smooth, streak, to_bytes, zoom


def defocus_blur(x: Images, rng: Generator, radius: float, sigma: float) -> Images:
    """Convolve with a disc whose edge is softened by a small Gaussian."""
    half_width, softening = (8, 1) if radius <= 8 else (int(radius), 2)
    axis = np.arange(-half_width, half_width + 1)
    disc = (np.hypot(axis[:, None], axis) <= radius).astype(float)
    kernel = ndimage.gaussian_filter(disc / disc.sum(), sigma, radius=softening, mode="mirror")
    return ndimage.convolve(x, kernel[None, :, :, None], mode="mirror")


def glass_blur(x: Images, rng: Generator, sigma: float, max_shift: int, passes: int) -> Images:
    """Blur, move each pixel by up to `max_shift` in each pass, and blur again."""
    pixels = to_bytes(smooth(x, sigma)).reshape(len(x), -1, 3)
    for _ in range(passes):
        sources = _glass_sources(x, rng, max_shift)
        pixels = np.take_along_axis(pixels, sources[..., None], axis=1)
    return smooth(pixels.reshape(x.shape) / 255, sigma)


def motion_blur(x: Images, rng: Generator, radius: int, sigma: float) -> Images:
    return streak(x, radius, sigma, rng.uniform(-45, 45, len(x)))


def zoom_blur(x: Images, rng: Generator, count: int, step: float) -> Images:
    """Average the image with `count` enlargements of its centre."""
    # arange gives slightly more than 1.25 and the like, which rounds a side up, as published.
    factors = np.arange(1, 2, step)[:count]
    return sum((zoom(x, factor) for factor in factors), start=x) / (count + 1)


def gaussian_blur(x: Images, rng: Generator, sigma: float) -> Images:
    return smooth(x, sigma)


def _glass_sources(x: Images, rng: Generator, max_shift: int) -> NDArray[np.int64]:
    """Return where each pixel's value comes from in one pass, as (n, height · width) flat indices.

    From the last pixel to the first, each takes a neighbour's value. The published generator means
    to swap the two, but on NumPy's RGB arrays its swap is a copy.
    """
    count, height, width, _ = x.shape
    rows = np.arange(height - max_shift, max_shift, -1)
    columns = np.arange(width - max_shift, max_shift, -1)
    visited = (rows[:, None] * width + columns).ravel()
    shifts = max_shift - 1 - rng.integers(2 * max_shift, size=(len(visited), 2, count))
    identity = np.arange(height * width)
    neighbours = np.tile(identity, (count, 1))
    neighbours[:, visited] += (shifts[:, 0] * width + shifts[:, 1]).T
    # A later neighbour already has its new value. Pointer doubling follows such chains to the end.
    ends = np.maximum(neighbours, identity)
    while not np.array_equal(ends, further := np.take_along_axis(ends, ends, axis=1)):
        ends = further
    return np.take_along_axis(neighbours, ends, axis=1)
