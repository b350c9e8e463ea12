"""The orders in which a stream can present its samples.

`shuffled` and `correlated` make the same random draws as the host benchmark, so that a seed
gives the same stream there and here.
"""

import random

import numpy as np

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.samples import Indices

_SMALLEST_CHUNK = 10
_DIRICHLET_ATTEMPTS = 2000


def shuffled(count: int, seed: int, limit: int) -> Indices:
    """Shuffle range(count), and then sample `limit` of it. A limit of -1 keeps all."""
    rng = random.Random(seed)
    order = list(range(count))
    rng.shuffle(order)
    if limit != -1:
        order = rng.sample(order, min(limit, count))
    return np.array(order, dtype=np.int64)


def arrange_in_runs(labels: Indices, length: int, seed: int) -> Indices:
    """Return positions that cut each class into runs of `length`, and shuffle those runs."""
    runs = []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        runs += np.split(members, range(length, len(members), length))
    return np.concatenate([runs[at] for at in np.random.default_rng(seed).permutation(len(runs))])


def alternate_domains(domains: Indices, length: int) -> Indices:
    """Return positions that take `length` samples of each domain in turn, until none are left."""
    rounds = np.empty_like(domains)
    for domain in np.unique(domains):
        members = np.flatnonzero(domains == domain)
        rounds[members] = np.arange(len(members)) // length
    return np.lexsort((domains, rounds))


def correlated(labels: Indices, seed: int, delta: float) -> Indices:
    """Return positions that sort `labels`, or with δ > 0 that correlate them in time.

    The correlation is that of NOTE (Gong et al., 2022): the stream has as many chunks as classes,
    each class is divided among them in Dirichlet(δ) proportions, and within a chunk the classes
    come in random order.
    """
    if delta == 0:
        return np.argsort(labels, kind="stable")
    rng = np.random.RandomState(seed)  # The host draws from NumPy's legacy generator.
    classes = int(labels.max()) + 1
    members = [np.flatnonzero(labels == label) for label in range(classes)]
    if len(labels) >= _SMALLEST_CHUNK * classes:
        for _ in range(_DIRICHLET_ATTEMPTS):
            pieces, sizes = _divide_among_chunks(members, delta, rng)
            if sizes.min() >= _SMALLEST_CHUNK:
                runs = []
                for chunk in range(classes):
                    runs += [pieces[label][chunk] for label in rng.permutation(classes)]
                return np.concatenate(runs)
    raise InputError(
        f"No Dirichlet draw with δ = {delta} gave each of {classes} chunks {_SMALLEST_CHUNK} of "
        f"the {len(labels)} samples. Raise TEST.DELTA_DIRICHLET or CORRUPTION.NUM_EX."
    )


def _divide_among_chunks(
    members: list[Indices], delta: float, rng: np.random.RandomState
) -> tuple[list[list[Indices]], Indices]:
    """Return the samples by class and chunk, and the chunks' sizes. A full chunk gets no more."""
    chunks = len(members)
    full_size = sum(map(len, members)) / chunks
    pieces, sizes = [], np.zeros(chunks, dtype=np.int64)
    for samples in members:
        permuted = rng.permutation(samples)
        proportions = np.where(sizes < full_size, rng.dirichlet(np.full(chunks, delta)), 0)
        if not proportions.sum() > 0:  # A tiny δ gave everything to full chunks, so the draw fails.
            return [], np.zeros(chunks, dtype=np.int64)
        ends = (np.cumsum(proportions / proportions.sum()) * len(permuted)).astype(int)[:-1]
        pieces.append(np.split(permuted, ends))
        sizes += np.diff([0, *ends, len(permuted)])
    return pieces, sizes


def long_tailed(labels: Indices, ratio: float, seed: int) -> Indices:
    """Return the most samples whose classes fall off exponentially, by `ratio` from first to last.

    The seed ranks the classes, in the same way for every domain. Each keeps at least one sample.
    """
    classes, counts = np.unique(labels, return_counts=True)
    draws = np.random.default_rng(seed).random(classes.max() + 1)[classes]
    shares = ratio ** -(draws.argsort().argsort() / max(1, len(classes) - 1))
    wanted = np.maximum(1, np.round(shares * (counts / shares).min())).astype(np.int64)
    order = np.random.default_rng(seed).permutation(len(labels))
    kept = [order[labels[order] == label][:n] for label, n in zip(classes, wanted, strict=True)]
    return np.sort(np.concatenate(kept))
