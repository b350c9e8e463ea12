"""Running the model on `reference_images`, in whichever form a user has them."""

import math
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from cuplot_plugin.base.casting import InputCaster
from cuplot_plugin.base.errors import InputError, first_line, is_out_of_memory
from cuplot_plugin.base.modules import compute_logits, describe, in_float32, trial_pass
from cuplot_plugin.blocks.batch_norm import BatchNormCall, layers_with_source_statistics
from cuplot_plugin.shift.alignment import by_layer, estimating_statistics, image_moments
from cuplot_plugin.shift.spectrum import signature

_BATCH_SIZE = 8  # This is small, since the user's own may be.


class Observations(NamedTuple):
    """The first three have a row for each image, and are on the CPU."""

    signatures: Tensor
    logits: Tensor
    moments: Tensor  # (n, 2, all BatchNorm channels)
    last_batch: Tensor
    extremes: Tensor  # The lowest and the highest value of each batch.


@torch.no_grad()
def observe(model: nn.Module, images: Any, least: int, most: int) -> Observations:
    """Measure about `most` of the images at most, and leave the model as it was."""
    layers, caster = layers_with_source_statistics(model), InputCaster(False, False)
    parts, count = [], 0
    with _in_eval_mode(model):
        for batch in _batches(images, most):
            batch = caster.cast(model, batch).contiguous()
            outputs = _forward(model, layers, batch)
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
    signatures, logits, moments, extremes = map(torch.cat, zip(*parts, strict=True))
    if not (signatures.isfinite().all() and logits.isfinite().all()):
        raise InputError(
            "A reference image, or the model's output for it, has NaN or infinite values. Check "
            "its preprocessing."
        )
    return Observations(signatures, logits, moments, batch, extremes)


def _forward(model: nn.Module, layers: Sequence[Any], batch: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits, and each image's (2, all BatchNorm channels) moments, on the CPU."""
    channels = sum(layer.num_features for layer in layers)
    moments = torch.zeros(len(batch) * 2, channels, device=batch.device)
    parts = by_layer(layers, moments)

    def record(call: BatchNormCall, depth: float) -> Tensor:
        new = image_moments(call)[:2].transpose(0, 1)
        # A model may fold frames or views into the batch's axis.
        new = new if len(new) == len(batch) else new.mean(0).expand(len(batch), -1, -1)
        parts[call.layer].copy_(new.flatten(0, 1))
        return torch.stack([call.layer.running_mean, call.layer.running_var])

    try:
        with trial_pass(model, batch), estimating_statistics(layers, record):
            logits = compute_logits(model, batch)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"The model fails on the reference, as {describe(batch)} of {batch.dtype} "
            f"({first_line(error)}). Preprocess its images as you do the stream's."
        ) from error
    return logits.float().cpu(), moments.cpu().view(len(batch), 2, channels)


@contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def _batches(images: Any, most: int) -> Iterator[Tensor]:
    """Yield the images without labels. A large set is thinned evenly, since it may be sorted."""

    def loader(data: Any, order: Sequence[int] | None, collate: Any = _stacked) -> Any:
        order = order and order[:: math.ceil(len(order) / most)]
        # Without a generator of its own, a loader would draw from the global one.
        return DataLoader(
            data, _BATCH_SIZE, sampler=order, collate_fn=collate, generator=torch.Generator()
        )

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
        yield from batch.split(_BATCH_SIZE) if len(batch) else ()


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
    return torch.stack(images)


def _without_label(item: Any) -> Any:
    return item[0] if isinstance(item, list | tuple) and item else item
