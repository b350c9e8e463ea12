"""Reading `reference_images`, in whichever form a user has them."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import describe

_BATCH_SIZE = 8  # This is small, since the user's own may be.


def small_batches(images: Any, most: int) -> Iterator[Tensor]:
    """Yield the images without any labels. A set of over `most` is thinned evenly."""
    if isinstance(images, IterableDataset):
        images = DataLoader(images, _BATCH_SIZE, collate_fn=_stacked, generator=torch.Generator())
    elif isinstance(images, Dataset) or _holds_single_images(images):
        thinned = Subset(images, range(0, len(images), math.ceil(len(images) / most) or 1))
        images = DataLoader(thinned, _BATCH_SIZE, collate_fn=_stacked, generator=torch.Generator())
    elif isinstance(images, str) or not isinstance(images, Iterable):
        images = [images]
    for item in images:
        batch = _without_label(item)
        if not (isinstance(batch, Tensor) and batch.dim() > 1):
            raise InputError(
                f"reference_images gave {describe(batch)}. Pass a tensor of images as the model "
                "takes them, or a Dataset or a loader of such tensors, with or without labels."
            )
        yield from batch.split(_BATCH_SIZE) if len(batch) else ()


def _holds_single_images(images: Any) -> bool:
    """Return whether it is one tensor, or a list of (C, H, W) images and not of batches."""
    if isinstance(images, list | tuple) and images:
        return getattr(_without_label(images[0]), "ndim", 0) == 3
    return isinstance(images, Tensor) and images.dim() > 1


def _stacked(items: list[Any]) -> Any:
    """Stack a Dataset's images. If they are no tensors, return one for an error to describe."""
    images = [_without_label(item) for item in items]
    if not all(isinstance(image, Tensor) for image in images):
        return images[0]
    if len({image.shape for image in images}) > 1:
        raise InputError("The reference's images differ in size. Resize them as the stream's are.")
    return torch.stack(images)


def _without_label(item: Any) -> Any:
    return item[0] if isinstance(item, list | tuple) and item else item
