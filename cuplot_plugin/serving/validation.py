"""Refusing a batch whose scale or shape is unlike that of the images that the model takes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, first_line, is_out_of_memory
from cuplot_plugin.base.modules import describe, output_of, trial_pass
from cuplot_plugin.curriculum.batch import FiniteBatch

# A batch's largest magnitude tells its scale. It lies in the first range for pixels in [0, 1] or
# normalised ones, and in the second for raw pixels of 8 to 16 bits.
_MIN_UNIT_PEAK, _MAX_UNIT_PEAK = 0.25, 4
_MIN_RAW_PEAK, _MAX_RAW_PEAK = 64, 300_000
_CHANNELS = (1, 3)
_RESCALE = "Divide it by 255, and preprocess it as the model was trained"


class InputValidator:
    """Compares each batch with those that a session has accepted."""

    def __init__(self) -> None:
        self._unit_scale_votes = 0  # The batches near [0, 1], less those of raw pixels.
        self._sample_shape: torch.Size | None = None
        self._takes_integers = False

    def remember(self, batch: FiniteBatch) -> None:
        # A peak of exactly 2, 3 or 4 is that of a dark image from 0 to 255.
        if _MIN_UNIT_PEAK <= batch.peak <= _MAX_UNIT_PEAK and batch.peak not in (2, 3, 4):
            self._unit_scale_votes += 1
        elif batch.peak > _MIN_RAW_PEAK:
            self._unit_scale_votes -= 1
        self._sample_shape = batch.images.shape[1:]

    def check_scale(self, model: nn.Module, batch: FiniteBatch) -> None:
        """Refuse raw pixels, unless the model or the earlier batches show that they are meant."""
        images = batch.images
        if images.dim() != 4 or not _MIN_RAW_PEAK < batch.peak < _MAX_RAW_PEAK:
            return
        if images.is_floating_point():
            if self._unit_scale_votes > 0:
                raise InputError(
                    f"The batch has values up to {batch.peak:.0f}, where earlier ones were near "
                    f"[0, 1]. {_RESCALE}; or call reset(), if that scale is meant."
                )
            return
        self._takes_integers = self._takes_integers or _preprocesses_integers(model, images)
        if not self._takes_integers:
            raise InputError(
                f"The batch is {images.dtype} with values up to {batch.peak:.0f}, and the model "
                f"does not scale those down. {_RESCALE}; or pass images.float(), if it takes 0 "
                "to 255."
            )

    @contextmanager
    def explaining_shape(self, images: Tensor) -> Iterator[None]:
        """If the model fails on a batch of a suspect shape, name the shape as the cause."""
        try:
            yield
        except (RuntimeError, AssertionError, ValueError) as error:
            shape = images.shape[1:]
            if is_out_of_memory(error) or shape == self._sample_shape:
                raise
            failure = f"The model fails on {describe(images)} ({first_line(error)})."
            if len(shape) == 3 and shape[2] in _CHANNELS and shape[0] not in _CHANNELS:
                raise InputError(
                    f"{failure} Its channels seem to come last (NHWC). Pass (n, C, H, W): "
                    "images.permute(0, 3, 1, 2)."
                ) from error
            if self._sample_shape is None or isinstance(error, InputError):
                raise
            raise InputError(
                f"{failure} Give each sample the shape of the earlier ones, "
                f"{tuple(self._sample_shape)}."
            ) from error


def _preprocesses_integers(model: nn.Module, images: Tensor) -> bool:
    """Return whether the first layer with weights gets them scaled or centred, or as indices."""
    verdicts: list[bool] = []

    def inspect(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if not verdicts and inputs and isinstance(inputs[0], Tensor):
            least, most = inputs[0].float().aminmax()
            is_scaled, is_centred = most <= _MIN_RAW_PEAK, least < -_MIN_RAW_PEAK / 2
            verdicts.append(bool(isinstance(layer, nn.Embedding) or is_scaled or is_centred))

    with ExitStack() as hooks, trial_pass(model, images), torch.no_grad():
        for layer in model.modules():
            if not list(layer.children()) and list(layer.parameters()):
                hooks.enter_context(layer.register_forward_pre_hook(inspect))
        try:
            output_of(model, images)
        except (RuntimeError, InputError):  # Any cause but the type will show again later.
            return any(verdicts)
    return all(verdicts)
