"""The order of a domain's samples. It is the host benchmark's, draw for draw."""

import random

import numpy as np
from numpy.typing import NDArray

from cuplot_plugin.base.errors import InputError

_Indices = NDArray[np.int64]
_SMALLEST_CHUNK = 10
_ATTEMPTS = 2000


def shuffled(count: int, seed: int, limit: int) -> _Indices:
    """A shuffle of range(count), then a sample of `limit` from it, unless that is -1."""
    rng = random.Random(seed)
    order = list(range(count))
    rng.shuffle(order)
    return np.array(order if limit == -1 else rng.sample(order, min(limit, count)), dtype=np.int64)


def correlated(labels: _Indices, seed: int, delta: float) -> _Indices:
    """Positions that sort `labels`, or with δ > 0 that put them in runs of one class.

    The runs are those of NOTE (Gong et al., 2022): the stream has as many chunks as classes, each
    class is dealt over them in Dirichlet(δ) shares, and a chunk's classes come in random order.
    """
    if delta == 0:
        return np.argsort(labels, kind="stable")
    rng = np.random.RandomState(seed)  # the host's draws come from NumPy's legacy generator
    classes = int(labels.max()) + 1
    members = [np.flatnonzero(labels == label) for label in range(classes)]
    for _ in range(_ATTEMPTS if len(labels) >= _SMALLEST_CHUNK * classes else 0):
        dealt, sizes = _deal(members, delta, rng)
        if sizes.min() >= _SMALLEST_CHUNK:
            turns = [rng.permutation(classes) for _ in range(classes)]
            runs = [dealt[label][chunk] for chunk, turn in enumerate(turns) for label in turn]
            return np.concatenate(runs)
    raise InputError(
        f"No Dirichlet draw with δ = {delta} gave each of {classes} chunks {_SMALLEST_CHUNK} of "
        f"the {len(labels)} samples. Raise TEST.DELTA_DIRICHLET or CORRUPTION.NUM_EX."
    )


def _deal(
    members: list[_Indices], delta: float, rng: np.random.RandomState
) -> tuple[list[list[_Indices]], _Indices]:
    """Each class's samples by chunk, and the chunks' sizes. A chunk that is full gets no more."""
    chunks = len(members)
    fair_size = sum(map(len, members)) / chunks
    dealt, sizes = [], np.zeros(chunks, dtype=np.int64)
    for samples in members:
        mixed = rng.permutation(samples)
        shares = rng.dirichlet(np.full(chunks, delta)) * (sizes < fair_size)
        if not shares.sum() > 0:  # a tiny δ gave everything to full chunks: a failed draw
            return [], np.zeros(chunks, dtype=np.int64)
        ends = (np.cumsum(shares / shares.sum()) * len(mixed)).astype(int)[:-1]
        dealt.append(np.split(mixed, ends))
        sizes += np.diff([0, *ends, len(mixed)])
    return dealt, sizes
