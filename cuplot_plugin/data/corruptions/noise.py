"""Noise on each channel value."""

import numpy as np
from numpy.random import Generator

from cuplot_plugin.data.corruptions.filters import Images


def gaussian_noise(x: Images, rng: Generator, sigma: float) -> Images:
    return x + rng.normal(0, sigma, x.shape)


def shot_noise(x: Images, rng: Generator, photons: int) -> Images:
    return rng.poisson(photons * x) / photons


def impulse_noise(x: Images, rng: Generator, share: float) -> Images:
    draw = rng.random(x.shape)
    return np.where(draw < share, draw < share / 2, x)


def speckle_noise(x: Images, rng: Generator, sigma: float) -> Images:
    return x * rng.normal(1, sigma, x.shape)
