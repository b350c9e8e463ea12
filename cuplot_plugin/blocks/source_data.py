"""Labelled source batches, for the methods that are not source-free: RMT, EATA and DPLOT."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.head import Head
from cuplot_plugin.base.modules import compute_logits, describe, device_of, to_device
from cuplot_plugin.blocks.input_filter import input_filters
from cuplot_plugin.blocks.losses import symmetric_cross_entropy
from cuplot_plugin.blocks.teacher import update_teacher

if TYPE_CHECKING:
    from cuplot_plugin.core.updater import Updater

Batch = tuple[Tensor, Tensor]


class SourceData(nn.Module):
    """A loader of (images, labels) batches, and a count of how many have been replayed.

    After a reset or a loaded state, a list of batches and the runner's loader continue from the
    very batch. Any other loader starts a new pass.
    """

    taken: Tensor

    def __init__(self, loader: Any) -> None:
        super().__init__()
        self._can_seek = hasattr(loader, "batches_from")
        if not (self._can_seek or isinstance(loader, Iterable)) or isinstance(loader, Iterator):
            raise InputError(
                f"source is {describe(loader)}. Pass a DataLoader or a list of (images, labels) "
                "batches: something that can be read more than once."
            )
        self._loader = loader
        self._replay: Iterator[Any] | None = None
        self.register_buffer("taken", torch.tensor(0))

    def one_pass(self, device: torch.device) -> Iterator[Batch]:
        """Yield each batch once. An empty loader is refused."""
        loader = self._loader
        batches = iter(islice(loader.batches_from(0), len(loader)) if self._can_seek else loader)
        yield _check_batch(next(batches, None), device)
        yield from (_check_batch(batch, device) for batch in batches)

    def next_batch(self, device: torch.device) -> Batch:
        """Return the next batch. After the last one, the loader starts again."""
        if self._replay is None:
            loader, taken = self._loader, int(self.taken)
            if self._can_seek:
                self._replay = loader.batches_from(taken)
            else:
                skipped = taken % len(loader) if isinstance(loader, Sequence) else 0
                self._replay = islice(chain.from_iterable(repeat(loader)), skipped, None)
        self.taken += 1
        return _check_batch(next(self._replay), device)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._replay = None
        super()._load_from_state_dict(*arguments)


@torch.no_grad()
def class_means(
    head: Head, source: SourceData, max_images: int, model: nn.Module | None = None
) -> Tensor:
    """Return the mean feature of each class that occurs, under the head's model or a copy of it."""
    sums, counts = torch.zeros(()), torch.zeros(())
    for images, labels in source.one_pass(device_of(head.model)):
        logits, features = head.forward(images, model)
        if not 0 <= labels.min() <= labels.max() < logits.shape[1]:
            raise InputError(f"Source labels must be from 0 to {logits.shape[1] - 1}. Fix them.")
        members = F.one_hot(labels, logits.shape[1]).to(features).T
        sums, counts = sums + members @ features, counts + members.sum(1)
        if counts.sum() > max_images:
            break
    return (sums / counts[:, None])[counts > 0]


@torch.enable_grad()
def warm_up(
    model: nn.Module,
    teacher: nn.Module,
    momentum: float,
    source: SourceData,
    updater: "Updater",
    steps: int,
    final_lr_scale: float = 1,
) -> None:
    """Train the model on its teacher's labels of source images, as RMT does before the stream.

    The learning rates rise linearly to `final_lr_scale` times the updater's own.
    """
    for input_filter in input_filters(
        model
    ):  # A filter is for the stream, and must not learn here.
        input_filter.begin_stage(is_last=False)
    for step in range(steps):
        images, _ = source.next_batch(device_of(model))
        logits, teacher_logits = compute_logits(model, images), compute_logits(teacher, images)
        with updater.scaled_learning_rates(final_lr_scale * (step + 1) / steps):
            updater.step(symmetric_cross_entropy(logits, teacher_logits).mean())
        update_teacher(teacher, model, momentum)


def _check_batch(batch: Any, device: torch.device) -> Batch:
    match batch:
        case [Tensor() as images, Tensor(ndim=1) as labels, *_]:
            if not images.isfinite().all():
                raise InputError(
                    "A source batch has NaN or infinite values. Check its preprocessing."
                )
            return to_device(images, device), to_device(labels, device).long()
    raise InputError(
        f"A source batch is {describe(batch)}. The loader must give at least one batch, each a "
        "pair of tensors: images, and their (n,) labels."
    )
