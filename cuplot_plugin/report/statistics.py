"""Means over seeds, and comparisons of a row with the reference row."""

from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.stats import rankdata, wilcoxon

from cuplot_plugin.report.rows import Row

SIGNIFICANCE = 0.05
MIN_PAIRS = 6  # With n pairs, the smallest p is 2 / 2ⁿ, so fewer are never significant.
TOO_FEW = "too few domains"
_MAX_PAIRS_FOR_EXACT = 50


class Summary(NamedTuple):
    """A mean over seeds and its sample standard deviation, which one seed does not have."""

    mean: float
    deviation: float | None
    seeds: int


class Difference(NamedTuple):
    mean: float
    standard_error: float


class Wilcoxon(NamedTuple):
    verdict: str  # This is the reference's "win", "tie" or "loss", or else TOO_FEW.
    p: float

    def __str__(self) -> str:
        return TOO_FEW if self.verdict == TOO_FEW else f"{self.verdict} [{self.p:.1e}]"


def summarise(values: Iterable[float]) -> Summary:
    values = list(values)
    return Summary(fmean(values), stdev(values) if len(values) > 1 else None, len(values))


def summarise_cell(row: Row, column: str) -> Summary | None:
    """Return the row's error on one domain, or None if it was not run there."""
    return summarise(row.cells[column].values()) if column in row.cells else None


def row_mean(row: Row) -> Summary:
    """Return the mean error over the seeds that cover all of the row's domains.

    If no seed does, this is the mean of the cells' means, with no deviation.
    """
    cells = row.cells.values()
    complete_seeds = [seed for seed in row.seeds if all(seed in cell for cell in cells)]
    if not complete_seeds:
        return Summary(fmean(fmean(cell.values()) for cell in cells), None, 1)
    return summarise(fmean(cell[seed] for cell in cells) for seed in complete_seeds)


def paired_difference(reference: Row | None, row: Row) -> Difference | None:
    """Return the row's mean, as it is shown, minus the reference's, paired by seed.

    It is None unless both rows have the same domains, in full for two seeds or more.
    """
    if reference is None or row is reference or reference.cells.keys() != row.cells.keys():
        return None
    pairs = [(cell, reference.cells[column]) for column, cell in row.cells.items()]
    seeds = [seed for seed in row.seeds if all(seed in a and seed in b for a, b in pairs)]
    if len(seeds) < 2 or not pairs:
        return None
    gaps = [fmean(a[seed] - b[seed] for a, b in pairs) for seed in seeds]
    sign = -1 if row.metric.higher_is_better else 1
    return Difference(sign * fmean(gaps), stdev(gaps) / len(gaps) ** 0.5)


def signed_rank_test(reference: Sequence[float], other: Sequence[float]) -> Wilcoxon:
    """Run Wilcoxon's two-sided test on paired errors. Equal pairs are dropped."""
    gaps = [round(b - a, 9) for a, b in zip(reference, other, strict=True)]
    gaps = [gap for gap in gaps if gap != 0]
    method = "exact" if len(gaps) <= _MAX_PAIRS_FOR_EXACT else "auto"
    p = float(wilcoxon(gaps, method=method).pvalue) if gaps else 1.0
    if p >= SIGNIFICANCE:
        return Wilcoxon("tie" if len(reference) >= MIN_PAIRS else TOO_FEW, p)
    ranks = rankdata([abs(gap) for gap in gaps])
    balance = sum(rank if gap > 0 else -rank for rank, gap in zip(ranks, gaps, strict=True))
    return Wilcoxon("win" if balance > 0 else "loss", p)


def compare_by_domain(reference: Row | None, row: Row) -> Wilcoxon | None:
    """Test the two rows' means over seeds, paired by domain, if they share two domains or more."""
    if reference is None or row is reference:
        return None
    shared = [column for column in reference.cells if column in row.cells]
    if len(shared) < 2:
        return None
    return signed_rank_test(
        [fmean(reference.cells[column].values()) for column in shared],
        [fmean(row.cells[column].values()) for column in shared],
    )
