"""Choosing images for the user to label, and estimating each candidate's gain from the labels.

Only an image on which a candidate differs from the unadapted model can change the error. So this
is a stratified sample: it has all the most disputed images, and others at random.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

MOST_DISPUTED = 24  # The first stratum has so many images.
MAX_REQUESTED = 100
_Z = 1.96


class Dispute(TypedDict):
    path: str
    classes: list[int]  # These are the candidates' predictions, with the unadapted model's first.


class Gain(NamedTuple):
    """A gain in points of accuracy, with its 95% confidence interval."""

    estimate: float
    least: float
    most: float

    def interval(self, sign: str = "") -> str:
        if self.least == self.most:  # Every image on which the candidates differ has a label.
            return "exactly, on these images"
        return f"{self.least:{sign}z.1f} to {self.most:{sign}z.1f}"


def disputes_among(paths: Sequence[str], predicted: np.ndarray, seed: int) -> list[Dispute]:
    """Return the images whose (images, candidates) predictions differ, the most disputed first."""
    order = np.random.default_rng(seed).permutation(len(paths))
    differing_pairs = (predicted[:, :, None] != predicted[:, None]).sum((1, 2))
    order = order[differing_pairs[order] > 0]
    top = order[np.argsort(-differing_pairs[order], kind="stable")[:MOST_DISPUTED]]
    rows = [*top, *order[~np.isin(order, top)]]
    return [{"path": paths[at], "classes": predicted[at].tolist()} for at in rows]


def paired_gain(wins: int, losses: int, images: int) -> Gain:
    """Return the gain on a sample that is labelled in full, with the interval for more like it."""
    if not wins + losses:
        return Gain(0, 0, 0)
    mean = (wins - losses) / images
    radius = _Z * math.sqrt(
        ((wins + losses + 1) / (images + 2) - mean**2 * images / (images + 2)) / images
    )
    return Gain(*(100 * value for value in (mean, mean - radius, mean + radius)))


def gain(disputes: Sequence[Dispute], labels: Mapping[str, int], index: int, images: int) -> Gain:
    """Estimate the gain of candidate `index` over the unadapted model, on all checked `images`."""
    estimate = centre = variance = 0.0
    unlabelled = changed = 0
    for stratum in (disputes[:MOST_DISPUTED], disputes[MOST_DISPUTED:]):
        differing = [d for d in stratum if d["classes"][index] != d["classes"][0]]
        labelled = [d for d in differing if d["path"] in labels]
        size, count = len(differing), len(labelled)
        changed += size
        if not labelled:
            unlabelled += size
            continue
        wins = sum(d["classes"][index] == labels[d["path"]] for d in labelled)
        losses = sum(d["classes"][0] == labels[d["path"]] for d in labelled)
        estimate += size * (wins - losses) / count
        # Like Agresti and Coull, add two wins and two losses. Otherwise a sample that is nearly all
        # wins would seem certain.
        mean = (wins - losses) / (count + 4)
        centre += wins - losses + (size - count) * mean
        sample_variance = (wins + losses + 4) / (count + 4) - mean**2
        variance += size**2 * sample_variance / count * (1 - count / size)
    radius = _Z * math.sqrt(variance) + unlabelled
    # The interval holds the estimate, and cannot exceed the number of changed predictions.
    low = max(min(centre - radius, estimate), -changed)
    high = min(max(centre + radius, estimate), changed)
    return Gain(*(100 * value / images for value in (estimate, low, high)))
