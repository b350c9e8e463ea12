"""Catching a request that is not like the images that the model takes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, first_line, is_out_of_memory
from cuplot_plugin.base.modules import describe, output_of, trial_pass
from cuplot_plugin.curriculum.batch import FiniteBatch

# The largest magnitude in a batch: of pixels in [0, 1] or normalised, and of 8 to 16 bits.
_UNIT, _WHOLE = (0.25, 4), (64, 300_000)
_CHANNELS = (1, 3)
_TO_UNIT = "Divide it by 255, and preprocess it as the model was trained"


@dataclass(frozen=True)
class Screen:
    """What the accepted batches were like."""

    unit_lead: int = 0  # how many more were near [0, 1] than not
    shape: tuple[int, ...] | None = None
    takes_whole_numbers: bool = False

    def after(self, batch: FiniteBatch) -> "Screen":
        # A peak of 2, 3 or 4 exactly is that of a dark image from 0 to 255.
        is_unit = _UNIT[0] <= batch.peak <= _UNIT[1] and batch.peak not in (2, 3, 4)
        lead = self.unit_lead + (1 if is_unit else -(batch.peak > _WHOLE[0]))
        return replace(self, unit_lead=lead, shape=batch.images.shape[1:])

    def checked(self, model: nn.Module, batch: FiniteBatch) -> "Screen":
        images = batch.images
        if images.dim() != 4 or not _WHOLE[0] < batch.peak < _WHOLE[1]:
            return self
        if images.is_floating_point():
            if self.unit_lead > 0:
                raise InputError(
                    f"The batch has values up to {batch.peak:.0f}, where earlier ones were near "
                    f"[0, 1]. {_TO_UNIT}; or call reset(), if that scale is meant."
                )
            return self
        if not (self.takes_whole_numbers or _expects_them(model, images)):
            raise InputError(
                f"The batch is {images.dtype} with values up to {batch.peak:.0f}, and the model "
                f"does not scale those down. {_TO_UNIT}; or pass images.float(), if it takes 0 "
                "to 255."
            )
        return replace(self, takes_whole_numbers=True)

    @contextmanager
    def naming_the_shape(self, images: Tensor) -> Iterator[None]:
        """As the cause, if the model fails on a batch of a suspect shape."""
        try:
            yield
        except (RuntimeError, AssertionError, ValueError) as error:
            shape = images.shape[1:]
            if is_out_of_memory(error) or shape == self.shape:
                raise
            fault = f"The model fails on {describe(images)} ({first_line(error)})."
            if len(shape) == 3 and shape[2] in _CHANNELS and shape[0] not in _CHANNELS:
                raise InputError(
                    f"{fault} Its channels seem to come last (NHWC). Pass (n, C, H, W): "
                    "images.permute(0, 3, 1, 2)."
                ) from error
            if self.shape is None or isinstance(error, InputError):
                raise
            raise InputError(
                f"{fault} Give each sample the shape of the earlier ones, {tuple(self.shape)}."
            ) from error


def _expects_them(model: nn.Module, images: Tensor) -> bool:
    """Whether whole numbers reach the first layer with weights scaled, centred, or as indices."""
    arrived: list[Tensor] = []

    def note(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if not arrived and inputs and isinstance(inputs[0], Tensor):
            arrived.append(inputs[0] * (not isinstance(layer, nn.Embedding)))

    with ExitStack() as hooks, trial_pass(model, images), torch.no_grad():
        for layer in model.modules():
            if not list(layer.children()) and list(layer.parameters()):
                hooks.enter_context(layer.register_forward_pre_hook(note))
        try:
            output_of(model, images)
        except (RuntimeError, InputError):  # of the type, or else it will come again
            return bool(arrived) and _is_prepared(arrived[0])
    return not arrived or _is_prepared(arrived[0])


def _is_prepared(values: Tensor) -> bool:
    least, most = values.float().aminmax()
    return bool(most <= _WHOLE[0] or least < -_WHOLE[0] / 2)  # Caffe's models subtract about 120
