"""Labelled source batches, for the methods that use them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.head import Head
from cuplot_plugin.base.losses import symmetric_cross_entropy
from cuplot_plugin.base.modules import compute_logits, describe, device_of, to_device
from cuplot_plugin.parts.part import parts_in
from cuplot_plugin.parts.teacher import average

Batch = tuple[Tensor, Tensor]


class SourceData(nn.Module):
    """A loader of (images, labels), and how far it has been replayed.

    After a reset or a loaded state, a list of batches and the runner's loader continue from the
    very batch. Any other loader starts a new pass.
    """

    taken: Tensor

    def __init__(self, loader: Any) -> None:
        super().__init__()
        self._numbered = hasattr(loader, "batches_from")
        if not (self._numbered or isinstance(loader, Iterable)) or isinstance(loader, Iterator):
            raise InputError(
                f"source is {describe(loader)}. Pass a DataLoader or a list of (images, labels) "
                "batches: something that can be read more than once."
            )
        self._loader = loader
        self._replay: Iterator[Any] | None = None
        self.register_buffer("taken", torch.tensor(0))

    def one_pass(self, device: torch.device) -> Iterator[Batch]:
        loader = self._loader
        batches = iter(islice(loader.batches_from(0), len(loader)) if self._numbered else loader)
        yield _checked(next(batches, None), device)
        yield from (_checked(batch, device) for batch in batches)

    def take(self, device: torch.device) -> Batch:
        """The next batch, pass after pass."""
        if self._replay is None:
            loader, taken = self._loader, int(self.taken)
            if self._numbered:
                self._replay = loader.batches_from(taken)
            else:
                skipped = taken % len(loader) if isinstance(loader, Sequence) else 0
                self._replay = islice(chain.from_iterable(repeat(loader)), skipped, None)
        self.taken += 1
        return _checked(next(self._replay), device)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._replay = None
        super()._load_from_state_dict(*arguments)


@torch.no_grad()
def class_means(head: Head, source: SourceData, most: int, twin: nn.Module | None = None) -> Tensor:
    """The mean features of each class that is in about `most` images."""
    sums, counts = torch.zeros(()), torch.zeros(())
    for images, labels in source.one_pass(device_of(head.model)):
        logits, features = head.forward(images, twin)
        if not 0 <= labels.min() <= labels.max() < logits.shape[1]:
            raise InputError(f"Source labels must be from 0 to {logits.shape[1] - 1}. Mend them.")
        members = F.one_hot(labels, logits.shape[1]).to(features).T
        sums, counts = sums + members @ features, counts + members.sum(1)
        if counts.sum() > most:
            break
    return (sums / counts[:, None])[counts > 0]


@torch.enable_grad()
def warm_up(
    model: nn.Module,
    teacher: nn.Module,
    momentum: float,
    source: SourceData,
    updater: Any,
    steps: int,
    top: float = 1,
) -> None:
    """RMT's: the model learns its teacher's labels of source images, at a rate that rises to
    `top` times the updater's."""
    for part in parts_in(model):  # a filter is for the stream's images, not the source's
        part.begin_stage(is_last=False)
    for step in range(steps):
        images, _ = source.take(device_of(model))
        updater.scale_rates(top * (step + 1), steps)
        logits = compute_logits(model, images), compute_logits(teacher, images)
        updater.step(symmetric_cross_entropy(*logits).mean())
        average(teacher, model, momentum)
    updater.scale_rates(1, 1)


def _checked(batch: Any, device: torch.device) -> Batch:
    pair = list(batch[:2]) if isinstance(batch, list | tuple) else []
    if [isinstance(part, Tensor) for part in pair] != [True, True] or pair[1].dim() != 1:
        raise InputError(
            f"A source batch is {describe(batch)}. The loader must give at least one batch, each "
            "a pair of tensors: images, and their (n,) labels."
        )
    if not pair[0].isfinite().all():
        raise InputError("A source batch has NaN or infinite values. Check its preprocessing.")
    return to_device(pair[0], device), to_device(pair[1], device).long()
