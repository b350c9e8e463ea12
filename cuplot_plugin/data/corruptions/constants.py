"""The published constants, which are each corruption's arguments at severities 1 to 5."""

from dataclasses import dataclass
from typing import Any

_Table = dict[str, list[tuple[Any, ...]]]


@dataclass(frozen=True)
class FrostStatistics:
    """The statistics of crops of the published generator's five frost photographs."""

    # Each row has a photograph's mean red, green and blue, the deviation of a crop's mean, and
    # the deviation within a crop, all in 0-255 units.
    photographs: list[list[int]]
    # This maps the σ of each scale of texture to its share of the variance. The rest is per pixel.
    scales: dict[float, float]


def _one_argument(*values: float) -> list[tuple[Any, ...]]:
    return [(value,) for value in values]


def _with_last_argument(last: object, *rows: tuple[float, ...]) -> list[tuple[Any, ...]]:
    return [(*row, last) for row in rows]


_FROST_32 = FrostStatistics(
    [
        [76, 148, 165, 11, 14],
        [198, 202, 211, 10, 18],
        [198, 202, 212, 9, 18],
        [143, 158, 171, 10, 26],
        [102, 113, 125, 16, 34],
    ],
    {1.5: 0.4},
)
_FROST_224 = FrostStatistics(
    [
        [79, 149, 165, 10, 16],
        [198, 202, 211, 6, 20],
        [198, 202, 211, 6, 20],
        [144, 158, 171, 7, 26],
        [100, 112, 124, 13, 36],
    ],
    {0.7: 0.45, 3: 0.2, 20: 0.32},
)

_CIFAR: _Table = {
    "gaussian_noise": _one_argument(0.04, 0.06, 0.08, 0.09, 0.10),
    "shot_noise": _one_argument(500, 250, 100, 75, 50),
    "impulse_noise": _one_argument(0.01, 0.02, 0.03, 0.05, 0.07),
    "defocus_blur": [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
    "glass_blur": [(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
    "motion_blur": [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
    "zoom_blur": [(7, 0.01), (12, 0.01), (16, 0.01), (21, 0.01), (26, 0.01)],
    "snow": [
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    ],
    "frost": _with_last_argument(
        _FROST_32, (1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)
    ),
    "fog": [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
    "brightness": _one_argument(0.05, 0.1, 0.15, 0.2, 0.3),
    "contrast": _one_argument(0.75, 0.5, 0.4, 0.3, 0.15),
    "elastic_transform": _with_last_argument(
        32, (0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96)
    ),
    "pixelate": _one_argument(0.95, 0.9, 0.85, 0.75, 0.65),
    "jpeg_compression": _one_argument(80, 65, 58, 50, 40),
    "speckle_noise": _one_argument(0.06, 0.1, 0.12, 0.16, 0.2),
    "gaussian_blur": _one_argument(0.4, 0.6, 0.7, 0.8, 1),
    "spatter": [
        (0.62, 0.1, 0.7, 0.7, 0.5, "water"),
        (0.65, 0.1, 0.8, 0.7, 0.5, "water"),
        (0.65, 0.3, 1, 0.69, 0.5, "water"),
        (0.65, 0.1, 0.7, 0.69, 0.6, "mud"),
        (0.65, 0.1, 0.5, 0.68, 0.6, "mud"),
    ],
    "saturate": [(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)],
}

_IMAGENET: _Table = {
    "gaussian_noise": _one_argument(0.08, 0.12, 0.18, 0.26, 0.38),
    "shot_noise": _one_argument(60, 25, 12, 5, 3),
    "impulse_noise": _one_argument(0.03, 0.06, 0.09, 0.17, 0.27),
    "defocus_blur": [(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)],
    "glass_blur": [(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
    "motion_blur": [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)],
    "zoom_blur": [(12, 0.01), (16, 0.01), (11, 0.02), (13, 0.02), (11, 0.03)],
    "snow": [
        (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
        (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
        (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
        (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
        (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
    ],
    "frost": _with_last_argument(
        _FROST_224, (1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)
    ),
    "fog": [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
    "brightness": _one_argument(0.1, 0.2, 0.3, 0.4, 0.5),
    "contrast": _one_argument(0.4, 0.3, 0.2, 0.1, 0.05),
    "elastic_transform": _with_last_argument(
        224,
        (488, 170.8, 24.4),
        (488, 19.52, 48.8),
        (12.2, 2.44, 4.88),
        (17.08, 2.44, 4.88),
        (29.28, 2.44, 4.88),
    ),
    "pixelate": _one_argument(0.6, 0.5, 0.4, 0.3, 0.25),
    "jpeg_compression": _one_argument(25, 18, 15, 10, 7),
    "speckle_noise": _one_argument(0.15, 0.2, 0.35, 0.45, 0.6),
    "gaussian_blur": _one_argument(1, 2, 3, 4, 6),
    "spatter": [
        (0.65, 0.3, 4, 0.69, 0.6, "water"),
        (0.65, 0.3, 3, 0.68, 0.6, "water"),
        (0.65, 0.3, 2, 0.68, 0.5, "water"),
        (0.65, 0.3, 1, 0.65, 1.5, "mud"),
        (0.67, 0.4, 1, 0.65, 1.5, "mud"),
    ],
    "saturate": [(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)],
}

CONSTANTS = {"cifar": _CIFAR, "imagenet": _IMAGENET}
