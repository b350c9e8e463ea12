"""Deciding without labels whether a domain's corrections help, from the model's own outputs.

Each image is predicted three ways: by the source model, after restoration, and after alignment too.
A correction is used only once its outputs have proved better than the source model's.
"""

import math
from enum import IntEnum

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin.base.modules import MASKED
from cuplot_plugin.blocks.imbalance import chi_square
from cuplot_plugin.blocks.state import CpuState
from cuplot_plugin.shift.alignment import average_into
from cuplot_plugin.shift.reference import FEW_IMAGES, MEMORY, Reference
from cuplot_plugin.shift.router import SETTLED, WINDOW
from cuplot_plugin.shift.scores import MIN_CLASSES, PROOF, RESOLUTION, answer_scores, directions_of

MAX_IMBALANCE = 0.05  # Beyond this the classes count as uneven. One class alone has 1.
_UNEVEN_RESOLUTION = 0.04  # A correction suits some classes better than others.


class Choice(IntEnum):
    SOURCE = 0
    RESTORED = 1
    ALIGNED = 2  # and restored


def is_blind(classes: int, reference: Reference) -> bool:
    """Return whether nothing tells a better output from a worse one, so that none may change."""
    return classes < MIN_CLASSES and not reference.is_measured


class Trial(CpuState):
    count: Tensor  # The weight of the images that the running means are from.
    age: Tensor  # The weight of those since the evidence was last halved.
    verdict: Tensor  # A `Choice`.
    gains: Tensor  # (2, choices): the means of each choice's gain in score, and of its square.
    directions: Tensor  # (choices, c): the mean direction of each choice's logits.
    frequencies: Tensor  # (choices, c): those of each choice's predicted classes.
    confidences: Tensor  # (choices,): the means of the highest probabilities.
    imbalances: Tensor  # (choices,): how uneven the true classes seem, from 0 to 1 for one class.
    may_restore: Tensor  # This is false once restoration has proved worse than the source model.
    is_migrated: Tensor  # Whether the corrections are an earlier release's, which stay as they are.

    def __init__(self) -> None:
        super().__init__()
        for name in Trial.__annotations__:
            self.register_buffer(name, None)
        self.clear()

    def clear(self) -> None:
        self.count, self.age, self.verdict = torch.tensor(0.0), torch.tensor(0.0), torch.tensor(0)
        self.confidences, self.imbalances = torch.zeros(len(Choice)), torch.zeros(len(Choice))
        self.may_restore, self.is_migrated = torch.tensor(True), torch.tensor(False)
        self.gains = torch.zeros(2, len(Choice))
        self.directions, self.frequencies = torch.empty(0), torch.empty(0)

    @property
    def choice(self) -> Choice:
        return Choice(int(self.verdict))

    def is_open(self) -> bool:
        """Return whether more images are wanted, for the estimates or for the verdict."""
        if self.choice:
            return bool(self.count < 2 * WINDOW)
        # A run of a few classes shows little, so what follows it gets a chance.
        is_uneven = self.imbalances[Choice.RESTORED] > MAX_IMBALANCE
        is_promising = is_uneven or self._z_scores().max() > PROOF / 2
        return bool(self.count < (SETTLED if is_promising else WINDOW))

    def proves_worse(self, choice: Choice) -> bool:
        return bool(self.count >= FEW_IMAGES and self._z_scores()[choice] < -PROOF)

    def has_failed(self) -> bool:
        return not (self.choice or self.is_open())

    def give_up(self) -> None:
        self.count, self.verdict = torch.tensor(float(SETTLED)), torch.tensor(0)

    def grow_older(self, weight: float) -> None:
        """Halve the weight of the evidence every so often, which opens the trial again."""
        self.age += weight
        if self.age >= MEMORY:
            self.age.zero_()
            self.count /= 2

    @torch.autocast("cpu", enabled=False)
    def count_classes(
        self, choice: Choice, logits: Tensor, weights: Tensor, reference: Reference
    ) -> float:
        """Count the classes that one choice predicts, and return their imbalance so far."""
        if not len(self.frequencies):
            self.frequencies = torch.zeros(len(Choice), logits.shape[1])
        frequencies, confidence = self.frequencies[choice], self.confidences[choice]
        self._average(frequencies, F.one_hot(logits.argmax(1), logits.shape[1]), weights)
        self._average(confidence, logits.softmax(1).amax(1), weights)
        # Wrong predictions spread over the classes, and so hide some of the true imbalance.
        imbalance = self._divergences(logits, reference)[choice] / confidence
        self.imbalances[choice] = imbalance.nan_to_num(1).clamp(max=1)
        return float(self.imbalances[choice])

    @torch.autocast("cpu", enabled=False)
    def judge(self, logits: Tensor, weights: Tensor, reference: Reference) -> None:
        """Take in each choice's logits, of shape (choices, n, c), and give a verdict."""
        self.count_classes(Choice.ALIGNED, logits[Choice.ALIGNED], weights, reference)
        scores = self._scores(logits, weights)
        gains = (scores - scores[Choice.SOURCE]).nan_to_num(0, 0, 0).T
        self._average(self.gains, torch.stack([gains, gains.square()], 1), weights)
        if self.count < FEW_IMAGES:
            return
        is_accepted = self._z_scores() > PROOF
        if (classes := int((logits[0] > MASKED).any(0).sum())) < MIN_CLASSES:
            self.count_classes(Choice.SOURCE, logits[Choice.SOURCE], weights, reference)
            is_accepted &= self._keeps_the_class_mix(logits[Choice.SOURCE], reference)
        if is_blind(classes, reference):
            is_accepted.fill_(False)
        is_accepted[Choice.SOURCE] = not is_accepted[1:].any()
        self.verdict = self.gains[0].where(is_accepted, -math.inf).argmax()

    def _keeps_the_class_mix(self, logits: Tensor, reference: Reference) -> Tensor:
        """Return which choices are safe with few classes, whose score is only their confidence.

        That also rises when images crowd into a wrong class, or when a rare class is given up.
        """
        divergences, is_allowed = self._divergences(logits, reference), ~(logits <= MASKED).all(0)
        expected, found = (
            reference.expected_frequencies(is_allowed),
            self.frequencies[:, is_allowed],
        )
        # A class is rare at under half an even share. It may lose images only if it has doubled.
        is_protected = (2 * expected < 1 / len(expected)) & (found[Choice.SOURCE] < 2 * expected)
        keeps_rare = (found >= found[Choice.SOURCE])[:, is_protected].all(1)
        return keeps_rare & (divergences <= divergences[Choice.SOURCE] + MAX_IMBALANCE)

    def _divergences(self, logits: Tensor, reference: Reference) -> Tensor:
        """Return the χ² divergence of each choice's classes from the reference's, over c − 1."""
        is_allowed = ~(logits <= MASKED).all(0)
        expected, count = reference.expected_frequencies(is_allowed), float(self.count)
        divergences = [chi_square(row[is_allowed], expected, count) for row in self.frequencies]
        return torch.tensor(divergences) / max(1, len(expected) - 1)

    def _scores(self, logits: Tensor, weights: Tensor) -> Tensor:
        """Return the (choices, n) scores, and keep the mean directions that they need."""
        directions = directions_of(logits)
        if not len(self.directions):
            self.directions = torch.zeros_like(directions[:, 0])
        self._average(self.directions, directions.transpose(0, 1), weights)
        return answer_scores(logits, self.directions)

    def _z_scores(self) -> Tensor:
        mean, mean_square = self.gains
        # With n − 3, this is the variance of Student's t, which matters for a few images.
        variance = (mean_square - mean.square()).clamp(min=0) / (self.count - 3).clamp(min=1)
        even, uneven = RESOLUTION, _UNEVEN_RESOLUTION
        resolution = even + (uneven - even) * (self.imbalances / MAX_IMBALANCE).clamp(max=1)
        return mean / (variance + resolution**2).sqrt()

    def _average(self, running: Tensor, values: Tensor, weights: Tensor) -> None:
        """Average (n, ...) values into a running mean. `count` already includes their weights."""
        mean = torch.tensordot(weights, values.float(), 1) / weights.sum()
        average_into(running, mean, float(weights.sum() / self.count))
