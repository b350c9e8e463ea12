"""Blurs."""

import itertools

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from cuplot_plugin.data.corruptions._filters import SIDE, Images, smooth, streak, to_bytes, zoom


def defocus_blur(x: Images, severity: int, rng: Generator) -> Images:
    radius, sigma = ((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1))[severity - 1]
    disc = (np.hypot(*np.ogrid[-2:3, -2:3]) <= radius).astype(float)
    kernel = ndimage.gaussian_filter(disc / disc.sum(), sigma, radius=1, mode="constant")
    return ndimage.convolve(x, kernel[None, :, :, None], mode="mirror")


def glass_blur(x: Images, severity: int, rng: Generator) -> Images:
    sigma, passes = ((0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2))[severity - 1]
    pixels = to_bytes(smooth(x, sigma))
    image, backwards = np.arange(len(x)), range(SIDE - 1, 1, -1)
    for _, row, column in itertools.product(range(passes), backwards, backwards):
        # A copy, not a swap: that is what the published generator's swap does to RGB arrays.
        up, left = rng.integers(2, size=(2, len(x)))
        pixels[:, row, column] = pixels[image, row - up, column - left]
    return smooth(pixels / 255, sigma)


def motion_blur(x: Images, severity: int, rng: Generator) -> Images:
    radius, sigma = ((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5))[severity - 1]
    return streak(x, radius, sigma, rng.uniform(-45, 45, len(x)))


def zoom_blur(x: Images, severity: int, rng: Generator) -> Images:
    count = (7, 12, 16, 21, 26)[severity - 1]
    # arange's last factor is a hair over 1.25, which rounds the enlarged side up, as published.
    factors = np.arange(1, 2, 0.01)[:count]
    return sum((zoom(x, factor) for factor in factors), start=x) / (count + 1)


def gaussian_blur(x: Images, severity: int, rng: Generator) -> Images:
    return smooth(x, (0.4, 0.6, 0.7, 0.8, 1)[severity - 1])
