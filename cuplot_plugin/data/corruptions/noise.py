"""The noises, which change each channel of each pixel independently."""

import numpy as np
from numpy.random import Generator

from cuplot_plugin.data.corruptions.filters import Images


def gaussian_noise(x: Images, rng: Generator, sigma: float) -> Images:
    return x + rng.normal(0, sigma, x.shape)


def shot_noise(x: Images, rng: Generator, photons: int) -> Images:
    return rng.poisson(photons * x) / photons


def impulse_noise(x: Images, rng: Generator, fraction: float) -> Images:
    """Set that fraction of the values to 0 or 1, with even odds."""
    draw = rng.random(x.shape)
    salt_or_pepper = np.where(draw < fraction / 2, 1.0, 0.0)
    return np.where(draw < fraction, salt_or_pepper, x)


def speckle_noise(x: Images, rng: Generator, sigma: float) -> Images:
    return x * rng.normal(1, sigma, x.shape)
