"""Running one candidate on the stream, and summarising its predictions without labels."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from cuplot_plugin.base.errors import CollapseWarning, FallbackWarning, TinyBatchWarning
from cuplot_plugin.base.modules import MASKED
from cuplot_plugin.base.status import Status
from cuplot_plugin.blocks.imbalance import class_imbalance
from cuplot_plugin.check.candidates import Candidate
from cuplot_plugin.serving.session import Session
from cuplot_plugin.shift.scores import answer_scores, directions_of

WINDOW = 64  # So many consecutive images are judged together, whatever the batch size.
_BY_CHANCE = 1.5  # So many standard deviations of imbalance are put down to chance.


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    logits: Tensor  # (n, c), in the stream's order. Those that were not finite are zeros.
    predicted: Tensor  # (n,) classes, with −1 where the logits were not finite.
    statuses: list[Status]  # The status after each batch.
    confidence: float
    imbalance: float  # This is the median class imbalance of the windows.
    spread: float
    score: float  # The mean of `answer_scores`,
    clarity: float  # and that of its first part: how clearly the logits point at one class.


def run_trial(
    candidate: Candidate, method: Session, batches: Iterable[Tensor], earlier: Sequence[Trial]
) -> Trial:
    """Adapt to the batches, and restore the model. The unadapted model's trial comes first."""
    parts, statuses = list[Tensor](), []
    with warnings.catch_warnings():  # A poor candidate is no fault of the user's.
        for category in (CollapseWarning, FallbackWarning, TinyBatchWarning):
            warnings.simplefilter("ignore", category)
        for images in batches:
            parts.append(method(images).float().cpu())
            statuses.append(method.status())
    method.unwrap()
    return summarise(candidate, torch.cat(parts), statuses, earlier)


def summarise(
    candidate: Candidate, logits: Tensor, statuses: list[Status], earlier: Sequence[Trial]
) -> Trial:
    failed = logits.softmax(1).isnan().any(1)
    logits = logits.masked_fill(failed[:, None], 0)
    windows = logits.tensor_split(max(1, len(logits) // WINDOW))
    # A domain's mean direction takes more images than a window has.
    stretches = logits.tensor_split(max(1, len(logits) // (4 * WINDOW)))
    scores = torch.cat([answer_scores(part, directions_of(part).mean(0)) for part in stretches])
    confidence = _confidence(logits)
    return Trial(
        candidate,
        logits,
        logits.argmax(1).masked_fill(failed, -1),
        statuses,
        confidence,
        float(np.median([imbalance(window) for window in windows])),
        spread(windows, earlier[0].confidence if earlier else confidence),
        float(scores.mean()),
        float(directions_of(logits).amax(1).log().mean()),
    )


def imbalance(logits: Tensor) -> float:
    """Return at most 0 for equally likely classes, and about 1 if half of many never come.

    It is the imbalance of the mean prediction, without each sample's product with itself. That
    leaves the mean of p_i · p_j over pairs, which is 1/c for balanced classes.
    """
    probs, n, c = logits.softmax(1), len(logits), int((logits > MASKED).any(0).sum())
    if min(n, c) < 2:
        return math.inf
    own_products, pairs = float(probs.square().sum()), n * (n - 1)
    all_products = n * n * (float(class_imbalance(probs.mean(0))) + 1 / logits.shape[1])
    excess = c * (all_products - own_products) / pairs - 1
    by_chance = own_products / n * math.sqrt(2 * c / pairs)
    # The excess cannot pass c − 1, so with few classes a little of it says more.
    return (excess - _BY_CHANCE * by_chance) * (c + 20) / (c - 1)


def spread(windows: tuple[Tensor, ...], confidence: float) -> float:
    """Return how many classes the windows of logits tell apart, on a scale from 0 to 1.

    This is the nuclear norm of a window's probabilities (Deng et al., 2023). Mere confidence raises
    that norm, so a temperature first brings the logits to the given mean `confidence`.
    """
    logits = torch.cat(windows)

    def excess(log_scale: float) -> float:
        return _confidence(logits * np.exp(log_scale)) - confidence

    if excess(-20) < 0 < excess(20):
        scale = np.exp(brentq(excess, -20, 20, xtol=1e-3))
    else:  # No temperature reaches that confidence, so take the nearest.
        scale = np.exp(20 if excess(0) < 0 else -20)
    probs = [(window * scale).softmax(1) for window in windows]
    norms = [torch.linalg.svdvals(p).sum() / np.sqrt(len(p) * min(p.shape)) for p in probs]
    return float(torch.stack(norms).mean())


def _confidence(logits: Tensor) -> float:
    return float(logits.softmax(1).amax(1).mean())
