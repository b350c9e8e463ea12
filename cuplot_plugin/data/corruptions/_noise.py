"""Noise on each channel value."""

import numpy as np
from numpy.random import Generator

from cuplot_plugin.data.corruptions._filters import Images


def gaussian_noise(x: Images, severity: int, rng: Generator) -> Images:
    sigma = (0.04, 0.06, 0.08, 0.09, 0.10)[severity - 1]
    return x + rng.normal(0, sigma, x.shape)


def shot_noise(x: Images, severity: int, rng: Generator) -> Images:
    photons = (500, 250, 100, 75, 50)[severity - 1]
    return rng.poisson(photons * x) / photons


def impulse_noise(x: Images, severity: int, rng: Generator) -> Images:
    share = (0.01, 0.02, 0.03, 0.05, 0.07)[severity - 1]
    draw = rng.random(x.shape)
    return np.where(draw < share, draw < share / 2, x)


def speckle_noise(x: Images, severity: int, rng: Generator) -> Images:
    sigma = (0.06, 0.1, 0.12, 0.16, 0.2)[severity - 1]
    return x * rng.normal(1, sigma, x.shape)
