"""The corruptions that change colour, geometry or encoding."""

import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from cuplot_plugin.data.corruptions.filters import Images, smooth


def brightness(x: Images, rng: Generator, added: float) -> Images:
    """Add to the value V of HSV."""
    # At a fixed hue and saturation, RGB is proportional to V = max(R, G, B). Black turns grey.
    value = x.max(-1, keepdims=True)
    tint = np.divide(x, value, out=np.ones_like(x), where=value > 0)
    return tint * np.minimum(value + added, 1)


def saturate(x: Images, rng: Generator, scale: float, offset: float) -> Images:
    """Replace the saturation S of HSV with scale · S + offset."""
    value = x.max(-1, keepdims=True)
    chroma = value - x.min(-1, keepdims=True)
    saturation = np.divide(chroma, value, out=np.zeros_like(value), where=value > 0)
    # RGB = V (1 − S h), where h depends on the hue alone. Grey has hue 0, which is red.
    red = np.zeros_like(x) + np.array([0, 1, 1])
    hue = np.divide(value - x, chroma, out=red, where=chroma > 0)
    return value * (1 - np.minimum(scale * saturation + offset, 1) * hue)


def contrast(x: Images, rng: Generator, scale: float) -> Images:
    mean = x.mean((1, 2), keepdims=True)
    return mean + scale * (x - mean)


def elastic_transform(
    x: Images, rng: Generator, strength: float, sigma: float, jitter: float, side: int
) -> Images:
    """Apply a random affine map, and then a smooth random displacement.

    The three lengths are in pixels of an image of that `side`, and scale with our shorter side.
    """
    size = x.shape[1:3]
    strength, sigma, jitter = np.array([strength, sigma, jitter]) * (min(size) / side)
    grid = np.indices(size, dtype=float).transpose(1, 2, 0)  # This is each (row, column).
    anchors = np.array(size) // 2 + min(size) // 3 * np.array([[1, 1], [-1, 1], [-1, -1]])
    moved = anchors + rng.uniform(-jitter, jitter, (len(x), 3, 2))
    # This (n, 3, 2) affine map takes an output pixel back to its source.
    inverse = np.linalg.inv(_homogeneous(moved)) @ anchors
    x = _resample(x, _homogeneous(grid) @ inverse[:, None], "mirror")
    field = smooth(rng.uniform(-1, 1, (len(x), *size, 2)), sigma, "reflect", truncate=3)
    return _resample(x, grid + strength * field, "reflect")


def pixelate(x: Images, rng: Generator, scale: float) -> Images:
    coarse, box = (int(x.shape[2] * scale), int(x.shape[1] * scale)), Image.Resampling.BOX
    return _with_pillow(x, lambda image: image.resize(coarse, box).resize(image.size, box))


def jpeg_compression(x: Images, rng: Generator, quality: int) -> Images:
    def round_trip(image: Image.Image) -> Image.Image:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=quality)
        return Image.open(file)

    return _with_pillow(x, round_trip)


def _homogeneous(points: Images) -> Images:
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)


def _resample(x: Images, sources: Images, border: str) -> Images:
    """Sample each image bilinearly at its own (height, width, 2) source coordinates."""
    result = np.empty_like(x)
    for image, channel in np.ndindex(len(x), x.shape[-1]):
        result[image, ..., channel] = ndimage.map_coordinates(
            x[image, ..., channel], sources[image].transpose(2, 0, 1), order=1, mode=border
        )
    return result


def _with_pillow(x: Images, change: Callable[[Image.Image], Image.Image]) -> Images:
    pixels = np.rint(x * 255).astype(np.uint8)
    return np.stack([np.asarray(change(Image.fromarray(image))) for image in pixels]) / 255
