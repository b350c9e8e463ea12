"""Catching a request that is not like the images that the model takes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, first_line, is_out_of_memory
from cuplot_plugin.base.modules import describe, output_of, trial_pass
from cuplot_plugin.curriculum.batch import FiniteBatch

# The largest magnitude in a batch: of pixels in [0, 1] or normalised, and of 0 to 255 likewise.
_UNIT, _BYTES = (0.25, 4), (32, 1300)
_CHANNELS = (1, 3)
_TO_UNIT = "Divide it by 255, and preprocess it as the model was trained"


@dataclass(frozen=True)
class Screen:
    """What the accepted batches were like."""

    peak: float = 0
    shape: tuple[int, ...] | None = None
    dtype: torch.dtype | None = None

    def after(self, batch: FiniteBatch) -> "Screen":
        return Screen(max(self.peak, batch.peak), batch.images.shape[1:], batch.images.dtype)

    def check(self, model: nn.Module, batch: FiniteBatch) -> None:
        images = batch.images
        if images.dim() != 4 or not _BYTES[0] < batch.peak < _BYTES[1]:
            return
        if images.is_floating_point():
            if _UNIT[0] <= self.peak <= _UNIT[1]:
                raise InputError(
                    f"The batch has values up to {batch.peak:.0f}, where earlier ones had "
                    f"{self.peak:.2g}. {_TO_UNIT}; or call reset(), if that scale is meant."
                )
        elif images.dtype != self.dtype and not _scales_them(model, images):
            raise InputError(
                f"The batch is {images.dtype} with values up to {batch.peak:.0f}, and the model "
                f"does not scale those down. {_TO_UNIT}; or pass images.float(), if it takes 0 "
                "to 255."
            )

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


def _scales_them(model: nn.Module, images: Tensor) -> bool:
    """Whether whole numbers reach the first layer with weights as small ones, or as indices."""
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
            return bool(arrived) and _is_small(arrived[0])
    return not arrived or _is_small(arrived[0])


def _is_small(values: Tensor) -> bool:
    return bool(values.float().abs().max() <= _BYTES[0])
