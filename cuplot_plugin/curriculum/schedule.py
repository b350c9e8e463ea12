"""The schedule (Eq. 7): how many samples each stage admits, and in which order."""

import math

import torch
from torch import Tensor

from cuplot_plugin.base.modules import to_device


def stage_sizes(batch_size: int, stages: int) -> list[int]:
    """Return how many samples each stage admits. With `stages` 0, K is max(2, round(log₁₀ n))."""
    count = min(batch_size, stages or max(2, round(math.log10(batch_size))))
    size, remainder = divmod(batch_size, count)
    return [size + 1] * remainder + [size] * (count - remainder)


def rank_samples(costs: Tensor, difficulty: Tensor | None, reverse: bool) -> Tensor:
    """Return positions from first to last. Ties keep their order, and a NaN cost comes last."""
    sign = -1 if reverse else 1
    by_cost = (sign * costs).argsort(stable=True)
    if difficulty is None:
        return by_cost
    # Samples of known difficulty are ranked by it, and the others by cost. The two rankings are
    # then merged by quantile, so a sample known to be easy goes as early as an easy-looking one.
    difficulty = sign * difficulty
    ranking = by_cost[difficulty[by_cost].argsort(stable=True)]  # NaN sorts last.
    is_known = ~difficulty[ranking].isnan()
    quantiles = torch.where(is_known, _quantiles(is_known), _quantiles(~is_known))
    return ranking[quantiles.argsort(stable=True)]


def hide_difficulty(
    difficulty: Tensor, known_share: float, generator: torch.Generator | None
) -> Tensor:
    """Make all but a random `known_share` of the difficulties unknown, that is, NaN."""
    is_hidden = random_permutation(difficulty, generator) >= round(known_share * len(difficulty))
    return difficulty.masked_fill(is_hidden, math.nan)


def random_permutation(rows: Tensor, generator: torch.Generator | None) -> Tensor:
    """Permute the rows' positions on the CPU, so that a seed means the same on every device."""
    return to_device(torch.randperm(len(rows), generator=generator), rows.device)


def _quantiles(is_member: Tensor) -> Tensor:
    return (is_member.cumsum(0) - 0.5) / is_member.sum()
