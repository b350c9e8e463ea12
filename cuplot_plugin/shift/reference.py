"""What a model's usual inputs look like: the statistics of a reference, and none of its images."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from cuplot_plugin.base.casting import InputCaster
from cuplot_plugin.base.errors import InputError, first_line, is_out_of_memory
from cuplot_plugin.base.modules import (
    MASKED,
    compute_logits,
    describe,
    device_of,
    in_float32,
    to_device,
    trial_pass,
)
from cuplot_plugin.blocks.batch_norm import layers_with_source_statistics
from cuplot_plugin.blocks.state import CpuState
from cuplot_plugin.shift.alignment import by_layer, estimating_statistics, image_moments
from cuplot_plugin.shift.natural import natural_signature
from cuplot_plugin.shift.reference_images import small_batches
from cuplot_plugin.shift.spectrum import is_image_batch, map_colours, restore, signature

# A mean signature may move this far with the class mix alone. Distances are squared, and in units
# of the variation between images: one image lies at about 1 from the mean of its kind.
TOLERANCE = 0.05
MEMORY = 1024  # No estimate is from more images than this, since more would not make it better.
FEW_IMAGES = 8  # Fewer give no mean and no standard error that can be trusted.
MIN_REFERENCE_IMAGES = 2 * FEW_IMAGES


class Reference(CpuState):
    """It is either measured on images, or takes natural photographs' formula at the first batch."""

    count: Tensor  # The number of images that were measured.
    mean: Tensor  # (d,): their mean signature.
    whitening: Tensor  # (d, d): it turns a difference of signatures into units of distance.
    tolerance: Tensor  # The distance of the most unusual class, or else TOLERANCE.
    class_frequencies: Tensor  # (c,): those of the model's predictions, if it was measured.
    moments: Tensor  # (2, all BatchNorm channels): the means of `image_moments`, likewise.
    to_pixels: (
        Tensor  # (C + 1, C + 1): see `map_colours`. It is empty unless a state was converted.
    )

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("count", torch.tensor(0.0))
        self.register_buffer("tolerance", torch.tensor(TOLERANCE))
        for name in ("mean", "whitening", "class_frequencies", "moments", "to_pixels"):
            self.register_buffer(name, torch.empty(0))
        self.was_given = False  # If so, a loaded state does not replace it.

    @classmethod
    def of(cls, model: nn.Module, images: Any) -> Self:
        """Reduce a tensor, a Dataset or a loader of the model's usual inputs to statistics."""
        reference = cls()
        reference._measure(model, images)
        return reference

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> Self:
        reference = cls()
        reference.load_state_dict({name: torch.tensor(values) for name, values in note.items()})
        return reference

    def note(self) -> dict[str, Any]:
        """Return the statistics as lists, for the JSON in a checkpoint's header."""
        return {name: values.tolist() for name, values in self.state_dict().items()}

    @property
    def is_measured(self) -> bool:
        return bool(self.count)

    def default_to_natural(self, inputs: Tensor) -> None:
        if not len(self.mean):
            self._set_distribution(*natural_signature(map_colours(inputs, self.to_pixels)))

    def signatures(self, images: Tensor) -> Tensor:
        """Return the images' flat signatures, on the CPU."""
        with in_float32(images):
            return signature(map_colours(images.detach(), self.to_pixels)).flatten(1).cpu()

    def restored(self, images: Tensor, shift: Tensor) -> Tensor:
        """Take a change of signature back. Inputs that are not images stay as they are."""
        if not is_image_batch(images):
            return images
        with in_float32(images):
            pixels = restore(map_colours(images, self.to_pixels), to_device(shift, images.device))
            return map_colours(pixels, self.from_pixels())

    def from_pixels(self) -> Tensor:
        return self.to_pixels.inverse() if len(self.to_pixels) else self.to_pixels

    def whiten(self, signatures: Tensor) -> Tensor:
        """Return coordinates in which the reference is at 0, and squared lengths are distances."""
        return (signatures - self.mean) @ self.whitening

    def shift_to(self, mean: Tensor, count: float) -> Tensor:
        """Return the change to a mean of `count` signatures, shrunk by what is no real shift."""
        by_chance = 1 / count + (1 / self.count if self.is_measured else 0)
        share = 1 - (self.tolerance + by_chance) / self.whiten(mean).square().sum()
        return ((mean - self.mean) * share.clamp(min=0)).view(3, -1)

    def expected_frequencies(self, is_allowed: Tensor) -> Tensor:
        """Return the frequencies of the classes that the model allows. By default they are even."""
        known = self.class_frequencies if self.is_measured else torch.ones(len(is_allowed))
        return known[is_allowed] / known[is_allowed].sum()

    def _measure(self, model: nn.Module, images: Any) -> None:
        layers, caster = layers_with_source_statistics(model), InputCaster(False, False)
        moment_sums = torch.zeros(2, sum(x.num_features for x in layers), device=device_of(model))
        sums_by_layer, signatures, logits = by_layer(layers, moment_sums), [], []

        def add_moments(call: Any, depth: float) -> Tensor:
            sums_by_layer[call.layer] += image_moments(call)[:2].sum(1).to(moment_sums)
            return torch.stack([call.layer.running_mean, call.layer.running_var])

        with _in_eval_mode(model), torch.no_grad():
            for batch in small_batches(images, MEMORY):
                batch = caster.cast(model, batch).contiguous()
                with trial_pass(model, batch), estimating_statistics(layers, add_moments):
                    logits.append(_logits_of(model, batch))
                signatures.append(self.signatures(batch))
                if sum(map(len, signatures)) >= MEMORY:
                    break
        if (count := sum(map(len, signatures))) < MIN_REFERENCE_IMAGES:
            raise InputError(
                f"The reference has {count} images. Give at least {MIN_REFERENCE_IMAGES}, and "
                "better a few hundred, of the model's usual inputs."
            )
        all_signatures, all_logits = torch.cat(signatures), torch.cat(logits)
        if not (all_signatures.isfinite().all() and all_logits.isfinite().all()):
            raise InputError(
                "A reference image, or the model's output for it, has NaN or infinite values. "
                "Check its preprocessing."
            )
        self.count, self.moments = torch.tensor(float(count)), moment_sums.cpu() / count
        self._fit(all_signatures, all_logits, natural_signature(batch)[1])

    @torch.autocast("cpu", enabled=False)
    def _fit(self, signatures: Tensor, logits: Tensor, natural_covariance: Tensor) -> None:
        count, predicted = len(signatures), logits.argmax(1)
        # The formula counts as a few images, so that the covariance can always be inverted.
        prior_weight = FEW_IMAGES / (count + FEW_IMAGES)
        covariance = signatures.T.cov().lerp(natural_covariance, prior_weight)
        self._set_distribution(signatures.mean(0), covariance)
        class_counts = predicted.bincount(minlength=logits.shape[1])
        smoothed = (class_counts + 1) * (logits > MASKED).any(0)
        self.class_frequencies = (smoothed / smoothed.sum()).clamp(min=1e-9)
        # A run of one class is no shift, even if that class is darker or rougher than the others.
        self.tolerance = torch.tensor(TOLERANCE)
        for label in (class_counts >= FEW_IMAGES).nonzero():
            members = self.whiten(signatures[predicted == label])
            distance = members.mean(0).square().sum() - members.var(0).sum() / len(members)
            self.tolerance = self.tolerance.maximum(distance)

    def _set_distribution(self, mean: Tensor, covariance: Tensor) -> None:
        factor = torch.linalg.cholesky(covariance.double() * len(mean))
        self.mean, self.whitening = mean, factor.inverse().T.float().contiguous()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Keep a reference that was given, unless the state's domains are in other units."""
        is_converted = len(state_dict.get(prefix + "to_pixels", ())) > 0
        if self.was_given and is_converted and not state_dict[prefix + "count"]:
            warnings.warn(
                "The state was saved without a reference, on images that were normalised "
                "differently, so it continues without one. To use the reference, start afresh.",
                stacklevel=2,
            )
        if self.was_given and not is_converted:
            state_dict.update(self.state_dict(prefix=prefix))
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _logits_of(model: nn.Module, batch: Tensor) -> Tensor:
    try:
        return compute_logits(model, batch).float().cpu()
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
