"""Running the model on `reference_images`, in whichever form a user has them."""

import math
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from cuplot_plugin.base.casting import InputCaster
from cuplot_plugin.base.errors import InputError, first_line, is_out_of_memory
from cuplot_plugin.base.modules import describe, in_float32, trial_pass
from cuplot_plugin.blocks.batch_norm import BatchNormCall, layers_with_source_statistics
from cuplot_plugin.shift.alignment import by_layer, estimating_statistics, image_moments
from cuplot_plugin.shift.source_outputs import Forward, with_features
from cuplot_plugin.shift.spectrum import signature

_BATCH_SIZE = 8  # This is small, since the user's own may be.


class Observations(NamedTuple):
    """The first five have a row for each image, and are on the CPU."""

    signatures: Tensor
    logits: Tensor
    moments: Tensor  # (n, 2, all BatchNorm channels)
    features: Tensor
    labels: Tensor | None
    last_batch: Tensor
    extremes: Tensor  # The lowest and the highest value of each batch.


@torch.no_grad()
def observe(model: nn.Module, images: Any, least: int, most: int) -> Observations:
    """Measure about `most` of the images at most, and leave the model as it was."""
    layers, caster = layers_with_source_statistics(model), InputCaster(False, False)
    parts, labels, count, forward = [], [], 0, None
    with _in_eval_mode(model):
        for batch, batch_labels in _batches(images, most):
            batch = caster.cast(model, batch).contiguous()
            with _explaining_failure(batch):
                forward = forward or with_features(model, batch)
                outputs = _forward(model, forward, layers, batch)
            labels.append(batch_labels)
            with in_float32(batch):
                extremes = torch.stack(batch.float().aminmax()).cpu()
                parts.append((signature(batch).flatten(1).cpu(), *outputs, extremes))
            if (count := count + len(batch)) >= most:
                break
    if count < least:
        raise InputError(
            f"The reference has {count} images. Give at least {least}, and better a few hundred, "
            "of the model's usual inputs."
        )
    signatures, logits, moments, features, extremes = map(torch.cat, zip(*parts, strict=True))
    if not all(values.isfinite().all() for values in (signatures, logits, features)):
        raise InputError(
            "A reference image, or the model's output for it, has NaN or infinite values. Check "
            "its preprocessing."
        )
    known = [part for part in labels if part is not None]
    all_labels = torch.cat(known) if len(known) == len(labels) else None
    return Observations(signatures, logits, moments, features, all_labels, batch, extremes)


def _forward(
    model: nn.Module, forward: Forward, layers: Sequence[Any], batch: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each image's logits, (2, all BatchNorm channels) moments and features, on the CPU."""
    channels = sum(layer.num_features for layer in layers)
    moments = torch.zeros(len(batch) * 2, channels, device=batch.device)
    parts = by_layer(layers, moments)

    def record(call: BatchNormCall, depth: float) -> Tensor:
        new = image_moments(call)[:2].transpose(0, 1)
        # A model may fold frames or views into the batch's axis.
        new = new if len(new) == len(batch) else new.mean(0).expand(len(batch), -1, -1)
        parts[call.layer].copy_(new.flatten(0, 1))
        return torch.stack([call.layer.running_mean, call.layer.running_var])

    with trial_pass(model, batch), estimating_statistics(layers, record):
        logits, features = forward(batch)
    moments = moments.cpu().view(len(batch), 2, channels)
    return logits.float().cpu(), moments, features.float().cpu()


@contextmanager
def _explaining_failure(batch: Tensor) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"The model fails on the reference, as {describe(batch)} of {batch.dtype} "
            f"({first_line(error)}). Preprocess its images as you do the stream's."
        ) from error


@contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def _batches(images: Any, most: int) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Yield images with any labels. A large set is thinned evenly, since it may be sorted."""

    def loader(data: Any, order: Sequence[int] | None, collate: Any = _stacked) -> Any:
        order = order and order[:: math.ceil(len(order) / most)]
        # Without a generator of its own, a loader would draw from the global one.
        return DataLoader(
            data, _BATCH_SIZE, sampler=order, collate_fn=collate, generator=torch.Generator()
        )

    if isinstance(images, tuple) and len(images) == 2 and _is_labelled_batch(*images):
        images = TensorDataset(*images)
    if isinstance(images, IterableDataset):
        images = loader(images, None)
    elif isinstance(images, Dataset) or _holds_single_images(images):
        images = loader(images, range(len(images)))
    elif _is_indexed_loader(images) and len(images.sampler) > most:
        images = loader(images.dataset, list(images.sampler), images.collate_fn)
    elif isinstance(images, str) or not isinstance(images, Iterable):
        images = [images]
    for item in images:
        batch = _without_label(item)
        if not (isinstance(batch, Tensor) and batch.dim() > 1):
            raise InputError(
                f"reference_images gave {describe(batch)}. Pass a tensor of images as the model "
                "takes them, or a Dataset or a loader of such tensors, with or without labels."
            )
        labels = _labels_of(item, len(batch))
        for start in range(0, len(batch), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            yield batch[rows], None if labels is None else labels[rows]


def _is_labelled_batch(images: Any, labels: Any) -> bool:
    are_tensors = isinstance(images, Tensor) and isinstance(labels, Tensor)
    return are_tensors and labels.shape == images.shape[:1]


def _is_indexed_loader(images: Any) -> bool:
    is_loader = isinstance(images, DataLoader) and images.batch_size is not None
    return is_loader and isinstance(images.sampler, Sized)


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
    labels = [label for item in items if (label := _labels_of(item, 1)) is not None]
    return torch.stack(images), torch.cat(labels) if len(labels) == len(items) else None


def _labels_of(item: Any, count: int) -> Tensor | None:
    """Return the (count,) class indices that follow the images in `item`, if there are any."""
    if not (isinstance(item, list | tuple) and len(item) > 1):
        return None
    try:
        labels = torch.as_tensor(item[1]).flatten().cpu()
    except (TypeError, ValueError, RuntimeError):  # It is something else, such as a file's name.
        return None
    return labels.long() if len(labels) == count and not labels.is_floating_point() else None


def _without_label(item: Any) -> Any:
    return item[0] if isinstance(item, list | tuple) and item else item
