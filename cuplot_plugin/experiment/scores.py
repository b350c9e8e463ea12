"""Calibration error, log loss and balanced error, from the arrays of predictions.npz."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Predictions = dict[str, NDArray[Any]]
BINS = 15  # These are of equal width, as in Guo et al. (2017).


def confidence_bins(predictions: Predictions) -> NDArray[np.float64]:
    """Return (3, BINS): each bin's samples, its correct ones, and the sum of its confidences."""
    confidence = predictions["confidence"].astype(np.float64)
    bins = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], confidence)
    is_right = predictions["prediction"] == predictions["label"]
    weights = np.ones_like(confidence), is_right, confidence
    return np.stack([np.bincount(bins, values, BINS) for values in weights]).astype(np.float64)


def expected_calibration_error(predictions: Predictions) -> float:
    """Return the mean gap between accuracy and confidence within the bins, in percent."""
    samples, correct, confidence = confidence_bins(predictions)
    return float(100 * np.abs(correct - confidence).sum() / samples.sum())


def negative_log_likelihood(predictions: Predictions) -> float:
    return float(predictions["nll"].mean(dtype=np.float64))


def balanced_error(predictions: Predictions) -> float:
    """Return the mean of the errors of the classes that occur, in percent."""
    labels = predictions["label"]
    samples = np.bincount(labels)
    errors = np.bincount(labels, predictions["prediction"] != labels)
    return float(100 * np.mean(errors[samples > 0] / samples[samples > 0]))


_SCORES: dict[str, Callable[[Predictions], float]] = {
    "ece": expected_calibration_error,
    "nll": negative_log_likelihood,
    "balanced_error": balanced_error,
}


def score_all(predictions: Predictions) -> dict[str, float | None]:
    """Return every score. One that a prediction has made NaN or infinite is None."""
    scores = {name: score(predictions) for name, score in _SCORES.items()}
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}


def select(predictions: Predictions, domain: int) -> Predictions:
    """Return the samples of one of the record's `domains`."""
    return {name: values[predictions["domain"] == domain] for name, values in predictions.items()}
