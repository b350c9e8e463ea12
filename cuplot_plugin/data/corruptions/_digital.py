"""Changes of colour, geometry and encoding."""

import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from cuplot_plugin.data.corruptions._filters import SIDE, Images, smooth


def brightness(x: Images, severity: int, rng: Generator) -> Images:
    # At a fixed hue and saturation, RGB is proportional to V = max(R, G, B). Black turns grey.
    value = x.max(-1, keepdims=True)
    tint = np.divide(x, value, out=np.ones_like(x), where=value > 0)
    return tint * np.minimum(value + (0.05, 0.1, 0.15, 0.2, 0.3)[severity - 1], 1)


def saturate(x: Images, severity: int, rng: Generator) -> Images:
    scale, offset = ((0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2))[severity - 1]
    value = x.max(-1, keepdims=True)
    chroma = value - x.min(-1, keepdims=True)
    saturation = np.divide(chroma, value, out=np.zeros_like(value), where=value > 0)
    # RGB = V (1 − S h), where h depends on the hue alone. Grey has hue 0, which is red.
    red = np.zeros_like(x) + np.array([0, 1, 1])
    hue = np.divide(value - x, chroma, out=red, where=chroma > 0)
    return value * (1 - np.minimum(scale * saturation + offset, 1) * hue)


def contrast(x: Images, severity: int, rng: Generator) -> Images:
    mean = x.mean((1, 2), keepdims=True)
    return mean + (0.75, 0.5, 0.4, 0.3, 0.15)[severity - 1] * (x - mean)


def elastic_transform(x: Images, severity: int, rng: Generator) -> Images:
    strength, sigma, jitter = (
        (0, 0, 2.56),
        (1.6, 6.4, 2.24),
        (2.56, 1.92, 1.92),
        (3.2, 1.28, 1.6),
        (3.2, 0.96, 0.96),
    )[severity - 1]
    grid = np.indices((SIDE, SIDE), dtype=float).transpose(1, 2, 0)  # (row, column) of each pixel
    anchors = np.array([[26, 26], [6, 26], [6, 6]])
    moved = anchors + rng.uniform(-jitter, jitter, (len(x), 3, 2))
    # The affine map that takes an output pixel back to its source: (n, 3, 2).
    inverse = np.linalg.inv(_homogeneous(moved)) @ anchors
    x = _resample(x, _homogeneous(grid) @ inverse[:, None], "mirror")
    field = smooth(rng.uniform(-1, 1, (len(x), SIDE, SIDE, 2)), sigma, "reflect", truncate=3)
    return _resample(x, grid + strength * field, "reflect")


def pixelate(x: Images, severity: int, rng: Generator) -> Images:
    side, box = (30, 28, 27, 24, 20)[severity - 1], Image.Resampling.BOX
    return _with_pillow(x, lambda image: image.resize((side, side), box).resize(image.size, box))


def jpeg_compression(x: Images, severity: int, rng: Generator) -> Images:
    def round_trip(image: Image.Image) -> Image.Image:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=(80, 65, 58, 50, 40)[severity - 1])
        return Image.open(file)

    return _with_pillow(x, round_trip)


def _homogeneous(points: Images) -> Images:
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)


def _resample(x: Images, sources: Images, border: str) -> Images:
    """Bilinear samples of each image at its own (side, side, 2) source coordinates."""
    result = np.empty_like(x)
    for image, channel in np.ndindex(len(x), x.shape[-1]):
        result[image, ..., channel] = ndimage.map_coordinates(
            x[image, ..., channel], sources[image].transpose(2, 0, 1), order=1, mode=border
        )
    return result


def _with_pillow(x: Images, change: Callable[[Image.Image], Image.Image]) -> Images:
    pixels = np.rint(x * 255).astype(np.uint8)
    return np.stack([np.asarray(change(Image.fromarray(image))) for image in pixels]) / 255
