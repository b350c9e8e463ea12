"""How many stages there are, how many samples each admits, and which (Eq. 7)."""

import math

import torch
from torch import Tensor

from cuplot_plugin.base.modules import to_device


def shares(samples: int, stages: int) -> list[int]:
    """The number of samples that each stage admits: ⌈left / stages left⌉."""
    count = min(samples, stages or max(2, round(math.log10(samples))))
    return [samples // count + (stage < samples % count) for stage in range(count)]


def order(costs: Tensor, difficulty: Tensor | None, reverse: bool) -> Tensor:
    """Positions from first to last. Ties keep arrival order, and a NaN cost comes last."""
    sign = -1 if reverse else 1
    by_cost = (sign * costs).argsort(stable=True)
    if difficulty is None:
        return by_cost
    # Samples of known difficulty are ranked by it, and the others by cost. The two rankings are
    # then merged by quantile, so a sample known to be easy goes as early as an easy-looking one.
    difficulty = sign * difficulty
    ranked = by_cost[difficulty[by_cost].argsort(stable=True)]  # the known first, as NaN sorts last
    known = ~difficulty[ranked].isnan()
    quantile = torch.where(known, _quantiles(known), _quantiles(~known))
    return ranked[quantile.argsort(stable=True)]


def conceal(difficulty: Tensor, known_share: float, generator: torch.Generator | None) -> Tensor:
    """Make all but a random `known_share` of the difficulties unknown."""
    draw = permutation(difficulty, generator)
    return difficulty.masked_fill(draw >= round(known_share * len(difficulty)), math.nan)


def permutation(rows: Tensor, generator: torch.Generator | None) -> Tensor:
    """Of the rows' positions. It is drawn on the CPU, so a seed means the same on every device."""
    return to_device(torch.randperm(len(rows), generator=generator), rows.device)


def _quantiles(members: Tensor) -> Tensor:
    return (members.cumsum(0) - 0.5) / members.sum()
