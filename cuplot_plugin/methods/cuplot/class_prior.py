"""A class prior that discounts the classes that a stream lacks.

The frequencies of a model's predictions are no safe prior: a shift piles them on a few classes,
and a prior would confirm that. So this prior is uniform, except over the classes that are hardly
ever predicted with confidence.
"""

import math
from typing import Any

import torch
from torch import Tensor

from cuplot_plugin.base.modules import MASKED
from cuplot_plugin.blocks.state import LazyModule

_IMAGES_PER_CLASS = 30  # With c classes, the counts remember about 30 c images.
_CONFIDENCE_POWER = 3  # A prediction counts as p³, since mistakes are seldom confident.
_RARE_SHARE = 1 / 4  # A class is discounted if it is rarer than this, relative to a typical one.
_STEEPNESS, _MAX_DISCOUNT = 4, 5  # Its prior falls as its share to this power, to at least e⁻⁵.


class ClassPrior(LazyModule):
    """`log_weights` is 0 for each class that the stream has, and negative for the others."""

    counts: Tensor  # (2, c): of the predictions as they are, and without each batch's mean logits.

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.register_buffer("counts", torch.empty(0, device=device))

    @torch.no_grad()
    def update(self, logits: Tensor) -> None:
        """Count a batch's (n, c) logits, to which no prior has been added."""
        # A shift's bias is much the same in every image, so centring takes most of it out.
        centred = (logits - logits.mean(0)).where(logits > MASKED, MASKED)
        probs = torch.stack([logits, centred]).softmax(2).nan_to_num(0)
        counts = (probs**_CONFIDENCE_POWER).sum(1)
        if len(self.counts):
            counts += self.counts * math.exp(-len(logits) / (_IMAGES_PER_CLASS * logits.shape[1]))
        self.counts = counts

    def log_weights(self) -> Tensor:
        """Return the (c,) offsets to add to logits. Before the first batch that is a single 0."""
        if not len(self.counts):
            return self.counts.new_zeros(1)
        shares = (self.counts + 1) / (self.counts + 1).sum(1, keepdim=True)
        typical_share = shares.square().sum(1, keepdim=True)  # that of a random sample's class
        relative = (shares / typical_share).amax(0)  # A class must be rare by both counts.
        return (_STEEPNESS * (relative / _RARE_SHARE).log()).clamp(-_MAX_DISCOUNT, 0)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        state_dict.setdefault(prefix + "counts", torch.empty(0))  # A state may have no estimate.
        super()._load_from_state_dict(state_dict, prefix, *rest)
