"""Saying in plain words how some images differ from the reference, from their signatures."""

import torch
from torch import Tensor

from cuplot_plugin.shift.reference import Reference

# In a signature, column 0 is a colour's mean, and the rest are its bands' log powers.
_COARSE, _FINE = slice(2, 6), slice(8, 11)
# These are the words for a fall and for a rise in each of `_qualities`.
_WORDS = (
    ("darker", "brighter"),
    ("a colour cast", "a colour cast"),
    ("a colour cast", "a colour cast"),
    ("blurred", "noisy"),
    ("lower contrast", "higher contrast"),
    ("less colourful", "more colourful"),
    ("less colour detail", "noisy"),
)
_MIN_EFFECT = 0.5  # A quality must move by so many of the reference's standard deviations,
_MIN_SHARE = 0.4  # by this share of the largest move,
_MIN_STANDARD_ERRORS = 3  # and by more than chance.
_OBVIOUS = 2  # Larger moves count as equal. On grey images, any colour would drown the rest.
_MAX_WORDS = 3


def describe_change(signatures: Tensor, reference: Reference, in_pixels: bool) -> tuple[str, ...]:
    """Return the largest changes first. `in_pixels` says whether the signatures show the drift."""
    weights = _qualities(torch.eye(signatures.shape[1]))  # They are linear in the signature.
    deviations = (reference.covariance() @ weights * weights).sum(0).sqrt()
    effects = (signatures.mean(0) - reference.mean) @ weights / deviations
    effects = effects.clamp(-_OBVIOUS, _OBVIOUS)
    standard_error = (1 / len(signatures) + 1 / float(reference.count)) ** 0.5
    least = max(
        _MIN_EFFECT, _MIN_SHARE * float(effects.abs().max()), _MIN_STANDARD_ERRORS * standard_error
    )
    words = [
        _WORDS[quality][bool(effects[quality] > 0)]
        for quality in effects.abs().argsort(descending=True, stable=True).tolist()
        if effects[quality].abs() >= least
    ]
    otherwise = "another texture" if in_pixels else "unfamiliar content"
    return tuple(dict.fromkeys(words))[:_MAX_WORDS] or (otherwise,)


def _qualities(signatures: Tensor) -> Tensor:
    by_colour = signatures.unflatten(1, (3, -1))
    means, brightness, colours = by_colour[:, :, 0], by_colour[:, 0], by_colour[:, 1:].mean(1)
    contrast, colourfulness = brightness[:, _COARSE].mean(1), colours[:, _COARSE].mean(1)
    detail = brightness[:, _FINE].mean(1) - contrast
    colour_detail = colours[:, _FINE].mean(1) - colourfulness
    qualities = *means.T, detail, contrast
    return torch.stack([*qualities, colourfulness - contrast, colour_detail], 1)
