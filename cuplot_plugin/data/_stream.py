"""A stream: which images come when, and where the method is reset."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cuplot_plugin._errors import InputError, unknown
from cuplot_plugin.data._cifar_c import CorruptionFolder
from cuplot_plugin.data._order import correlated, shuffled
from cuplot_plugin.data.corruptions._catalogue import CORRUPTIONS
from cuplot_plugin.data.corruptions._filters import SIDE

_GRADUAL = (1, 2, 3, 4, 5, 4, 3, 2, 1)


@dataclass(frozen=True)
class Segment:
    """A stretch of the stream that gets one error rate."""

    name: str
    severity: int
    reset: bool  # before it starts
    corruptions: tuple[str, ...]
    order: NDArray[np.int64]  # into its corruptions' images, joined end to end


@dataclass(frozen=True)
class Stream:
    setting: str
    corruptions: Sequence[str]
    severities: Sequence[int]
    limit: int  # on a segment's images, or -1
    seed: int
    delta: float

    def __post_init__(self) -> None:
        for name in self.corruptions:
            if name not in CORRUPTIONS:
                raise unknown("CORRUPTION.TYPE", name, CORRUPTIONS)
        if self.limit == 0:
            raise InputError("CORRUPTION.NUM_EX is 0. Give a number of images, or -1 for all.")

    def segments(self, labels: NDArray[np.int64]) -> list[Segment]:
        """`labels` are those of one corruption at one severity."""
        mixed = "mixed_domains" in self.setting
        domains = [tuple(self.corruptions)] if mixed else [(name,) for name in self.corruptions]
        gradual = "gradual" in self.setting and len(self.severities) == 1
        # The host seeds again for each segment, so they all have this one order.
        order = shuffled(len(labels) * len(domains[0]), self.seed, self.limit)
        if "correlated" in self.setting:
            order = order[correlated(labels[order % len(labels)], self.seed, self.delta)]
        resets = "reset_each_shift" in self.setting
        return [
            Segment("mixed" if mixed else names[0], severity, resets and step == 0, names, order)
            for names in domains
            for step, severity in enumerate(_GRADUAL if gradual else self.severities)
        ]


def batches(
    data: CorruptionFolder, segment: Segment, size: int, workers: int
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Images (n, 3, 32, 32) in [0, 1], their labels, and their places in `segment.corruptions`."""
    loader = DataLoader(
        _Batches(data, segment, size),
        batch_size=None,
        num_workers=min(workers, _usable_cores()),
        pin_memory=torch.cuda.is_available(),
        generator=torch.Generator(),  # or the loader would draw from the global one
    )
    return iter(loader)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # a cluster job has only some of its node's cores
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Batches(Dataset[tuple[Tensor, Tensor, Tensor]]):
    def __init__(self, data: CorruptionFolder, segment: Segment, size: int) -> None:
        self._data, self._segment = data, segment
        self._batches = np.split(segment.order, range(size, len(segment.order), size))

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, number: int) -> tuple[Tensor, Tensor, Tensor]:
        domains, index = np.divmod(self._batches[number], len(self._data.labels))
        pixels = np.empty((len(index), SIDE, SIDE, 3), np.uint8)
        for domain in np.unique(domains):
            name, own = self._segment.corruptions[domain], domains == domain
            pixels[own] = self._data.images(name, self._segment.severity, index[own])
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255
        return images, torch.from_numpy(self._data.labels[index]), torch.from_numpy(domains)
