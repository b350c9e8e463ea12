"""What one candidate makes of the stream. No label is involved."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from cuplot_plugin.base.errors import CollapseWarning, TinyBatchWarning
from cuplot_plugin.blocks.imbalance import prediction_stats
from cuplot_plugin.check.candidates import Candidate
from cuplot_plugin.serving.session import Session

WINDOW = 64  # images in a row, which are judged together whatever the batch size


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    predicted: Tensor  # (n,) classes, in the stream's order; −1 where the logits were no numbers
    shifts: list[tuple[int, float]]  # images so far, and the method's measure then
    confidence: float
    skew: float  # the median over windows
    spread: float
    learned: int


def try_out(
    candidate: Candidate, method: Session, batches: Iterable[Tensor], source: Trial | None
) -> Trial:
    parts, shifts = list[Tensor](), []
    with warnings.catch_warnings():  # a poor candidate is no fault of the user's
        warnings.simplefilter("ignore", CollapseWarning)
        warnings.simplefilter("ignore", TinyBatchWarning)
        for images in batches:
            parts.append(method(images).float().cpu())
            if (status := method.status()).shift is not None:
                shifts.append((status.seen, status.shift))
    logits = torch.cat(parts)
    failed = logits.softmax(1).isnan().any(1)
    logits[failed] = 0
    windows = logits.tensor_split(max(1, len(logits) // WINDOW))
    confidence = _confidence(logits)
    return Trial(
        candidate,
        logits.argmax(1).masked_fill(failed, -1),
        shifts,
        confidence,
        float(np.median([prediction_stats(window).imbalance for window in windows])),
        spread(windows, source.confidence if source else confidence),
        method.status().learned,
    )


def spread(windows: tuple[Tensor, ...], confidence: float) -> float:
    """From 0 to 1: how many classes the predictions tell apart, at this mean confidence.

    It is the nuclear norm of a window's probabilities (Deng et al., 2023). Any learning raises
    that by growing surer, so a temperature first gives all candidates the same confidence.
    """
    logits = torch.cat(windows)

    def excess(log_scale: float) -> float:
        return _confidence(logits * np.exp(log_scale)) - confidence

    ends = -20.0, 20.0
    is_reached = excess(ends[0]) < 0 < excess(ends[1])
    scale = np.exp(brentq(excess, *ends, xtol=1e-3) if is_reached else ends[excess(0) < 0])
    norms = [
        torch.linalg.svdvals((one * scale).softmax(1)).sum() / np.sqrt(len(one) * min(one.shape))
        for one in windows
    ]
    return float(torch.stack(norms).mean())


def _confidence(logits: Tensor) -> float:
    return float(logits.softmax(1).amax(1).mean())
