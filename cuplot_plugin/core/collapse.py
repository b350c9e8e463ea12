"""Noticing, without labels, that predictions have collapsed to a few classes."""

import warnings
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

_LATEST = 500  # predictions
_SHARE = 0.95  # of them, in a twentieth of the classes or else in one


class CollapseWatch(nn.Module):
    latest: Tensor  # predicted classes, -1 until there are enough

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("latest", torch.full((_LATEST,), -1))
        self.collapsed = False

    def see(self, predicted: Tensor, classes: int) -> None:
        """`predicted` is on the CPU."""
        self.latest = torch.cat([self.latest.cpu(), predicted])[-_LATEST:]
        # With thousands of classes, even varied predictions reach only a few of them.
        few = min(max(1, classes // 20), _LATEST // 10)
        counts = Counter(self.latest.tolist())
        share = sum(count for _, count in counts.most_common(few)) / _LATEST
        before = self.collapsed
        self.collapsed = share >= _SHARE and -1 not in counts and classes > 1
        if self.collapsed and not before:
            warnings.warn(
                f"Predictions have collapsed: {share:.0%} of the last {_LATEST} are in {few} of "
                f"{classes} classes. Unless the images are so, the model is failing. "
                "If it learns, lower the rate or reset more often.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A state need not have it, since it changes no prediction."""
        new = CollapseWatch().state_dict(prefix=prefix)
        super()._load_from_state_dict(new | state_dict, prefix, *rest)
