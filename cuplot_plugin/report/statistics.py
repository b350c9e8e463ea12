"""Means over seeds, and the paper's test between two methods."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.stats import rankdata, wilcoxon

from cuplot_plugin.report.rows import Row

LEVEL = 0.05
FEWEST = 6  # pairs with which p can be under LEVEL: its least is 2 / 2ⁿ
TOO_FEW = "too few domains"
_MOST_FOR_EXACT = 50  # pairs


@dataclass(frozen=True)
class Summary:
    mean: float
    deviation: float | None  # the sample standard deviation; None for one seed
    seeds: int


def summarise(values: Iterable[float]) -> Summary:
    values = list(values)
    return Summary(fmean(values), stdev(values) if len(values) > 1 else None, len(values))


def row_mean(row: Row) -> Summary:
    """Over the seeds that have all the row's domains; without any, of the cells' means."""
    cells = row.cells.values()
    whole = [seed for seed in row.seeds if all(seed in cell for cell in cells)]
    if not whole:
        return Summary(fmean(fmean(cell.values()) for cell in cells), None, 1)
    return summarise(fmean(cell[seed] for cell in cells) for seed in whole)


def difference(reference: Row | None, row: Row) -> tuple[float, float] | None:
    """The row's mean error less the reference's, paired by seed, and its standard error.

    None unless both have the same domains, in full for two seeds or more.
    """
    if reference is None or row is reference or reference.cells.keys() != row.cells.keys():
        return None
    pairs = [(cell, reference.cells[column]) for column, cell in row.cells.items()]
    seeds = [seed for seed in row.seeds if all(seed in a and seed in b for a, b in pairs)]
    gaps = [fmean(a[seed] - b[seed] for a, b in pairs) for seed in seeds]
    return (fmean(gaps), stdev(gaps) / len(gaps) ** 0.5) if len(gaps) > 1 else None


def signed_ranks(reference: Sequence[float], other: Sequence[float]) -> tuple[str, float]:
    """Wilcoxon's two-sided test on paired errors: the reference's win, tie or loss, and p."""
    gains = [round(b - a, 9) for a, b in zip(reference, other, strict=True) if round(b - a, 9)]
    undecided = "tie" if len(reference) >= FEWEST else TOO_FEW
    if not gains:
        return undecided, 1.0
    p = float(wilcoxon(gains, method="exact" if len(gains) <= _MOST_FOR_EXACT else "auto").pvalue)
    ranks = rankdata([abs(gain) for gain in gains])
    balance = sum(rank if gain > 0 else -rank for rank, gain in zip(ranks, gains, strict=True))
    return undecided if p >= LEVEL else "win" if balance > 0 else "loss", p


def against(reference: Row | None, row: Row) -> tuple[str, float] | None:
    """Paired by domain, on the means over seeds. None if they share fewer than two."""
    if reference is None or row is reference:
        return None
    shared = [column for column in reference.cells if column in row.cells]
    if len(shared) < 2:
        return None
    return signed_ranks(*([fmean(r.cells[c].values()) for c in shared] for r in (reference, row)))
