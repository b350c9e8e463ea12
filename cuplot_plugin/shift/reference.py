"""What a model's usual inputs look like: the statistics of a reference, and none of its images."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import MASKED, in_float32, snapshot, to_device
from cuplot_plugin.blocks.batch_norm import layers_with_source_statistics
from cuplot_plugin.blocks.state import CpuState
from cuplot_plugin.shift.alignment import by_layer, share_in_common
from cuplot_plugin.shift.calibration import Calibration, agree_beyond_chance
from cuplot_plugin.shift.natural import guess_range, natural_signature
from cuplot_plugin.shift.reference_images import Observations, observe
from cuplot_plugin.shift.source_outputs import centred
from cuplot_plugin.shift.spectrum import is_image_batch, map_colours, restore, signature
from cuplot_plugin.shift.whitening import Whitening

# A mean signature may move this far with the class mix alone. Distances are squared, and in units
# of the variation between images: one image lies at about 1 from the mean of its kind.
TOLERANCE = 0.05
MEMORY = 1024  # No estimate is from more images than this, since more would not make it better.
FEW_IMAGES = 8  # Fewer give no mean and no standard error that can be trusted.
MIN_REFERENCE_IMAGES = 2 * FEW_IMAGES
_MASKED_FREQUENCY = 2.0**-30
_ONLY_FOR_MONITORING = ("median_top_logit", "pixels.", "features.", "calibration.")


class Reference(CpuState):
    """It is either measured on images, or takes natural photographs' formula at the first batch."""

    count: Tensor  # The number of images that were measured.
    mean: Tensor  # (d,): their mean signature.
    whitening: Tensor  # (d, d): it turns a difference of signatures into units of distance.
    tolerance: Tensor  # The distance of the most unusual class, or else TOLERANCE.
    class_frequencies: Tensor  # (c,): those of the model's predictions, if it was measured.
    moments: Tensor  # (2, all BatchNorm channels): the means of `image_moments`, likewise.
    class_shares: Tensor  # (layers,): the most `share_in_common` of one class's images, likewise.
    pixel_range: Tensor  # (2,): the guess of black and white.
    to_pixels: Tensor  # (C + 1, C + 1): a map from inputs to pixels, if a state was converted.
    median_top_logit: Tensor  # That of the centred logits, if it was measured.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("count", torch.tensor(0.0))
        self.register_buffer("tolerance", torch.tensor(TOLERANCE))
        for name in ("mean", "whitening", "class_frequencies", "moments", "class_shares"):
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("to_pixels", torch.empty(0))
        self.register_buffer("pixel_range", torch.zeros(2))
        # Only monitoring uses these. The two whitenings are of signatures and of features.
        self.register_buffer("median_top_logit", torch.tensor(0.0))
        self.pixels, self.features, self.calibration = Whitening(), Whitening(), Calibration()
        self._as_given: dict[str, Tensor] = {}
        self._is_fallback = False

    @classmethod
    def of(cls, model: nn.Module, images: Any) -> Self:
        """Reduce a tensor, a Dataset or a loader of the model's usual inputs to statistics."""
        reference, seen = cls(), observe(model, images, MIN_REFERENCE_IMAGES, MEMORY)
        with torch.autocast("cpu", enabled=False):
            reference._fit(seen)
            reference._fit_classes(seen, layers_with_source_statistics(model))
            reference._fit_monitoring(seen)
        return reference

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> Self:
        """Read a checkpoint's statistics. Any that a loaded state has will replace them."""
        reference = cls()
        reference.load_state_dict({name: torch.tensor(values) for name, values in note.items()})
        reference._is_fallback = True
        return reference

    def note(self) -> dict[str, Any]:
        """Return the statistics as lists, for the JSON in a checkpoint's header."""
        return {name: values.tolist() for name, values in self.state_dict().items()}

    def as_given(self) -> Self:
        """Return a copy that stays in place when a state is loaded."""
        copy = deepcopy(self)
        copy._as_given = snapshot(self.state_dict())  # noqa: SLF001
        return copy

    @property
    def is_measured(self) -> bool:
        return bool(self.count)

    @property
    def detects_drift(self) -> bool:
        return bool(len(self.features.mean))

    def allowed_classes(self) -> Tensor:
        """Return the (c,) mask of the classes that the model does not rule out."""
        return self.class_frequencies > _MASKED_FREQUENCY

    def covariance(self) -> Tensor:
        """Return the (d, d) covariance of the signatures."""
        whitening = self.whitening.double()
        return ((whitening @ whitening.T).inverse() / len(self.mean)).float()

    def default_to_natural(self, inputs: Tensor, signatures: Tensor) -> bool:
        """Take the formula, if nothing was measured. Return whether it has changed.

        Its scale is a guess from the first batch, which may be a blank frame. So the guess is made
        again if an image's mean lies outside the range from black to white.
        """
        if self.is_measured:
            return False
        if len(self.mean):
            means = signatures[:, 0] / (inputs.shape[1] if inputs.dim() == 4 else 1) ** 0.5
            if ((means - self.pixel_range.mean()).abs() <= 0.55 * self.pixel_range.diff()).all():
                return False
        pixels = map_colours(inputs, self.to_pixels)
        guess = guess_range(pixels)
        if guess.diff() <= self.pixel_range.diff():
            return False
        self.pixel_range = guess
        self._set_distribution(*natural_signature(pixels, guess))
        return True

    def signatures(self, images: Tensor) -> Tensor:
        """Return the images' flat signatures, on the CPU."""
        with in_float32(images):
            return signature(map_colours(images.detach(), self.to_pixels)).flatten(1).cpu()

    def restored(self, images: Tensor, shift: Tensor, clip: bool = False) -> Tensor:
        """Take a change of signature back. Inputs that are not images stay as they are.

        With `clip`, no pixel is taken beyond black or white, which some methods would refuse.
        """
        if not is_image_batch(images):
            return images
        with in_float32(images):
            pixels, shift = map_colours(images, self.to_pixels), to_device(shift, images.device)
            limits = to_device(self.pixel_range, images.device) if clip else None
            return map_colours(restore(pixels, shift, limits), self.from_pixels())

    def from_pixels(self) -> Tensor:
        return self.to_pixels.inverse() if len(self.to_pixels) else self.to_pixels

    def whiten(self, signatures: Tensor) -> Tensor:
        """Return coordinates in which the reference is at 0, and squared lengths are distances."""
        return (signatures - self.mean) @ self.whitening

    def shift_to(self, mean: Tensor, count: float, tolerance: float | None = None) -> Tensor:
        """Return the change to a mean of `count` signatures, shrunk by what is no real shift."""
        by_chance = 1 / count + (1 / self.count if self.is_measured else 0)
        harmless = self.tolerance if tolerance is None else tolerance
        share = 1 - (harmless + by_chance) / self.whiten(mean).square().sum()
        return ((mean - self.mean) * share.clamp(min=0)).view(3, -1)

    def expected_frequencies(self, is_allowed: Tensor) -> Tensor:
        """Return the frequencies of the classes that the model allows. By default they are even."""
        known = self.class_frequencies if self.is_measured else torch.ones(len(is_allowed))
        return known[is_allowed] / known[is_allowed].sum()

    def _fit(self, seen: Observations) -> None:
        count, self.pixel_range = len(seen.signatures), guess_range(seen.extremes)
        # The formula counts as a few images, so that the covariance can always be inverted.
        _, formula = natural_signature(seen.last_batch, self.pixel_range)
        weight = FEW_IMAGES / (count + FEW_IMAGES)
        self._set_distribution(
            seen.signatures.mean(0), seen.signatures.T.cov().lerp(formula, weight)
        )
        self.count, self.moments = torch.tensor(float(count)), seen.moments.mean(0)

    def _fit_classes(self, seen: Observations, layers: Sequence[nn.Module]) -> None:
        """Find how far the most unusual class lies from the rest, since a run of it is no shift."""
        signatures, logits, moments, *_ = seen
        predicted = logits.argmax(1)
        counts = predicted.bincount(minlength=logits.shape[1])
        smoothed = (counts + 1) * (logits > MASKED).any(0)
        self.class_frequencies = (smoothed / smoothed.sum()).clamp(min=_MASKED_FREQUENCY)
        targets, class_shares = by_layer(layers, self.moments).values(), torch.zeros(len(layers))
        for label in (counts >= FEW_IMAGES).nonzero():
            points, own = self.whiten(signatures[predicted == label]), moments[predicted == label]
            distance = points.mean(0).square().sum() - points.var(0).sum() / len(points)
            self.tolerance = self.tolerance.maximum(distance)
            means = by_layer(layers, torch.cat([own.mean(0), own.square().mean(0)])).values()
            shares = torch.tensor([*map(share_in_common, means, targets)])
            class_shares = class_shares.maximum(shares)
        # Classes that have too few images to be measured might explain anything.
        is_measured = counts[counts >= FEW_IMAGES].sum() > len(predicted) / 2
        self.class_shares = class_shares if is_measured else torch.ones(len(layers))

    def _fit_monitoring(self, seen: Observations) -> None:
        self.pixels.fit(seen.signatures)
        self.features.fit(seen.features)
        self.median_top_logit = centred(seen.logits).amax(1).median()
        labels, predicted = seen.labels, seen.logits.argmax(1)
        if labels is None or len(labels.unique()) == 1:  # One value is only a placeholder.
            return
        are_classes = labels.min() >= 0 and labels.max() < seen.logits.shape[1]
        if are_classes and agree_beyond_chance(predicted, labels):
            self.calibration.fit(seen.logits, labels)
        else:
            warnings.warn(
                "The reference's labels are not the model's classes, or it gets them right only by "
                "chance, so accuracy is not estimated. Label with the model's class indices.",
                stacklevel=2,
            )

    def _set_distribution(self, mean: Tensor, covariance: Tensor) -> None:
        factor = torch.linalg.cholesky(covariance.double() * len(mean))
        self.mean, self.whitening = mean, factor.inverse().T.float().contiguous()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Keep a reference that was given, unless the state's domains are in other units."""
        if self._as_given and not (self._is_fallback and state_dict.get(prefix + "count", 0)):
            if not len(state_dict.get(prefix + "to_pixels", ())):
                state_dict.update({prefix + key: value for key, value in self._as_given.items()})
            elif not (self._is_fallback or len(self.to_pixels)):
                warnings.warn(
                    "The state was saved on images that were normalised differently, so it keeps "
                    "its own reference, if it has one. To use the one that you gave, start afresh.",
                    stacklevel=2,
                )
        if prefix + "count" in state_dict:  # It may have no statistics for monitoring.
            for key, value in Reference().state_dict(prefix=prefix).items():
                if key.removeprefix(prefix).startswith(_ONLY_FOR_MONITORING):
                    state_dict.setdefault(key, value)
        super()._load_from_state_dict(state_dict, prefix, *rest)
