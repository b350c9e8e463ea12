"""Filters that several corruptions share. Arrays are (n, height, width, channels)."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

SIDE = 32  # CIFAR's images have this width and height.
Images = NDArray[np.float64]


def to_bytes(x: Images) -> NDArray[np.uint8]:
    """Clip and truncate, as the published generator does."""
    return (np.clip(x, 0, 1) * 255).astype(np.uint8)


def smooth(x: Images, sigma: float, mode: str = "nearest", truncate: float = 4.0) -> Images:
    """Apply a Gaussian blur to each channel of each image."""
    return ndimage.gaussian_filter(x, sigma, mode=mode, truncate=truncate, axes=(1, 2))


def zoom(x: Images, factor: float) -> Images:
    """Enlarge the centre bilinearly, with corners aligned, and trim back to the size."""

    def weights(length: int) -> Images:
        """Return the (output, input) matrix that interpolates along one axis."""
        crop = math.ceil(length / factor)
        enlarged = round(crop * factor)
        kept = np.arange(length) + (enlarged - length) // 2
        source = (length - crop) // 2 + kept * (crop - 1) / (enlarged - 1)
        return np.maximum(0, 1 - np.abs(source[:, None] - np.arange(length)))

    return np.einsum("ah,nhwc,bw->nabc", weights(x.shape[1]), x, weights(x.shape[2]), optimize=True)


def streak(x: Images, radius: int, sigma: float, degrees: NDArray[np.float64]) -> Images:
    """Blur along a one-sided line of Gaussian taps, at each image's own angle."""
    taps = np.arange(2 * radius + 1)
    weights = np.exp(-(taps**2) / (2 * sigma**2))
    angle = np.radians(degrees)[:, None]
    image, (height, width) = np.arange(len(x))[:, None, None], x.shape[1:3]
    blurred = np.zeros_like(x)
    for tap, weight in zip(taps, weights / weights.sum(), strict=True):
        rows = np.clip(np.arange(height) + np.rint(tap * np.sin(angle)).astype(int), 0, height - 1)
        columns = np.clip(np.arange(width) + np.rint(tap * np.cos(angle)).astype(int), 0, width - 1)
        blurred += weight * x[image, rows[:, :, None], columns[:, None, :]]
    return blurred
