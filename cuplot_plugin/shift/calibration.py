"""Estimating from its logits whether a prediction is right, as a labelled reference has taught.

This is average thresholded confidence (Garg et al., 2022): a prediction counts as right if its
confidence passes the threshold that as many of the reference's images fail as the model gets wrong.
It is done for the top probability and for the top logit, which err in opposite directions.
"""

import math

import torch
from torch import Tensor

from cuplot_plugin.base.modules import MASKED
from cuplot_plugin.blocks.state import CpuState
from cuplot_plugin.shift.source_outputs import centred

_MIN_STANDARD_ERRORS = 3


class Calibration(CpuState):
    class_counts: Tensor  # (2, c): the reference's images of each class, and those that are right.
    temperature: Tensor  # Under it, the reference's mean confidence is its accuracy.
    thresholds: Tensor  # (2,): for the top probability and the top logit.
    length: Tensor  # The mean length of the reference's centred logits.

    def __init__(self) -> None:
        super().__init__()
        for name in Calibration.__annotations__:
            self.register_buffer(name, torch.empty(0))

    @property
    def accuracy(self) -> float | None:
        """Return the model's accuracy on the reference, or None if that has no labels."""
        if not len(self.class_counts):
            return None
        images, right = self.class_counts.sum(1).tolist()
        return right / images

    def fit(self, logits: Tensor, labels: Tensor) -> None:
        is_right, classes = logits.argmax(1) == labels, logits.shape[1]
        counts = [chosen.bincount(minlength=classes) for chosen in (labels, labels[is_right])]
        self.class_counts = torch.stack(counts).float()
        self.length = centred(logits).norm(dim=1).mean()
        accuracy = (is_right.sum() + 0.5) / (len(labels) + 1)  # It must not be 1.
        temperatures = torch.logspace(-2, 2, 81)
        confidences = torch.stack([_probs(logits, t).amax(1).mean() for t in temperatures])
        self.temperature = temperatures[(confidences - accuracy).abs().argmin()].clone()
        self.thresholds = self._confidences(logits).quantile(1 - is_right.float().mean(), dim=0)

    def chances(self, logits: Tensor, others: Tensor, mean_length: Tensor) -> Tensor:
        """Return (2, n): the chances that the `logits` are right, and that the `others` are.

        The first are trusted more, so they judge both. `mean_length` is that of their centred
        logits. Growth beyond the reference's is taken back, since any learning causes it.
        """
        scale = (self.length / mean_length).clamp(max=1)
        logits = logits.where(logits <= MASKED, centred(logits) * scale)
        own = (self._confidences(logits) >= self.thresholds).float().mean(1)
        chosen, rival = logits.argmax(1, keepdim=True), others.argmax(1, keepdim=True)
        if_wrong = _probs(logits.scatter(1, chosen, -math.inf), self.temperature).gather(1, rival)
        return torch.stack([own, own.where((chosen == rival)[:, 0], (1 - own) * if_wrong[:, 0])])

    def _confidences(self, logits: Tensor) -> Tensor:
        return torch.stack([_probs(logits, self.temperature).amax(1), centred(logits).amax(1)], 1)


def agree_beyond_chance(predicted: Tensor, labels: Tensor) -> bool:
    """Return whether Cohen's κ is clearly positive. Labels of something else are not."""
    classes = int(max(predicted.max(), labels.max())) + 1
    p, q = (x.clamp(min=0).bincount(minlength=classes) / len(x) for x in (predicted, labels))
    by_chance = float(p @ q)
    variance = max(0, by_chance + by_chance**2 - float(p * q @ (p + q))) / len(labels)
    excess = float((predicted == labels).float().mean()) - by_chance
    return excess > _MIN_STANDARD_ERRORS * math.sqrt(variance) + 1e-6


def _probs(logits: Tensor, temperature: Tensor) -> Tensor:
    return (logits / temperature).softmax(1)
