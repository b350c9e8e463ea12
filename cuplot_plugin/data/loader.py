"""Decode batches in worker processes, ahead of the model."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.samples import Indices, Samples

Transform = Callable[[Tensor], Tensor]  # It takes one uint8 image of shape (3, H, W).
Order = tuple[Indices, int]  # This is a batch's indices, and its transform's random seed.


def load(
    samples: Samples,
    orders: Iterable[Order],
    transform: Transform,
    workers: int,
    pinned: bool = False,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each batch's images, of shape (n, ..., 3, H, W) in [0, 1], and its labels.

    The batches do not depend on the number of `workers`. Set `pinned` if they go to a CUDA device.
    """
    loader = DataLoader(
        _Batches(samples, transform),
        batch_size=None,
        sampler=orders,
        num_workers=min(workers, _usable_cores()),
        pin_memory=pinned,
        generator=torch.Generator(),  # Without this, the loader would draw from the global one.
    )
    for batch in loader:
        if isinstance(batch, InputError):
            raise batch
        yield tuple(batch)


def in_order(batches: Sequence[Indices]) -> list[Order]:
    """Return the batches as `load` takes them, for a transform that is not random."""
    return [(index, 0) for index in batches]


def every_batch(samples: Samples, size: int) -> list[Order]:
    """Return all the samples in their own order, in batches of `size`."""
    return in_order(np.split(np.arange(len(samples)), range(size, len(samples), size)))


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # A cluster job may use only some of its node's cores.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Batches(Dataset[tuple[Tensor, Tensor] | InputError]):
    """A data set whose keys and items are whole batches."""

    def __init__(self, samples: Samples, transform: Transform) -> None:
        self._samples, self._transform = samples, transform

    def __getitem__(self, order: Order) -> tuple[Tensor, Tensor] | InputError:
        index, seed = order
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            try:
                images = [self._transform(self._samples.read(at)) for at in index]
            except InputError as error:
                # DataLoader would replace the message of a worker's exception with a traceback.
                return error
        pixels = torch.stack(images).contiguous()
        return pixels / 255, torch.from_numpy(self._samples.labels[index])
